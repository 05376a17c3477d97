"""Reads Prompty files of both generations into `PromptTemplateConfig`."""

from kernlet.prompts.prompty.reader import read_prompty
from kernlet.prompts.prompty.references import Access

__all__ = ["Access", "read_prompty"]
