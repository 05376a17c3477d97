"""Prompt functions, their config, and the files that they are read from."""
