"""A page in which prompts are written, previewed and run."""

from kernlet.studio.app import default_options, studio_link, studio_server

__all__ = ["default_options", "studio_link", "studio_server"]
