"""The body of a Prompty file: Jinja2, Liquid or Mustache, in which role lines start messages."""

from kernlet.templates.prompty.template import JinjaTemplate, LiquidTemplate, MustacheTemplate

__all__ = ["JinjaTemplate", "LiquidTemplate", "MustacheTemplate"]
