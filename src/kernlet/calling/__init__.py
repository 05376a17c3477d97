"""The one function-calling loop: streamed or not, automatic, manual or waiting for approval."""
