"""Prompt templates: text becomes segments, and segments become messages."""

from kernlet.templates.languages import (
    CompiledTemplate,
    Rendition,
    Variable,
    register_template_format,
)
from kernlet.templates.segments import Authored, Segment, insert
from kernlet.templates.template import PromptTemplate, RenderedPrompt

__all__ = [
    "Authored",
    "CompiledTemplate",
    "PromptTemplate",
    "RenderedPrompt",
    "Rendition",
    "Segment",
    "Variable",
    "insert",
    "register_template_format",
]
