"""Prompt functions."""
