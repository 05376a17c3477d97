"""The checks of `kernlet doctor`, and what their failures mean."""
