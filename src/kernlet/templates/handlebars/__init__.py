"""Handlebars: `parse` gives a tree to inspect, and `Template` renders it."""

from kernlet.templates.access import MISSING
from kernlet.templates.handlebars.builtins import HELPERS, Helper
from kernlet.templates.handlebars.evaluator import CallHook, Evaluation
from kernlet.templates.handlebars.parser import parse
from kernlet.templates.handlebars.template import Template
from kernlet.templates.handlebars.tree import (
    Block,
    Body,
    Call,
    Expression,
    InlinePartial,
    Literal,
    Node,
    Output,
    Partial,
    Path,
    Statement,
    Text,
    children,
    walk,
)

__all__ = [
    "HELPERS",
    "MISSING",
    "Block",
    "Body",
    "Call",
    "CallHook",
    "Evaluation",
    "Expression",
    "Helper",
    "InlinePartial",
    "Literal",
    "Node",
    "Output",
    "Partial",
    "Path",
    "Statement",
    "Template",
    "Text",
    "children",
    "parse",
    "walk",
]
