"""Jinja2, in a sandbox that keeps the author's text apart from values."""

from kernlet.templates.jinja.template import Template

__all__ = ["Template"]
