"""Handlebars: `parse` gives a tree to inspect, and `Template` renders it."""

from kernlet.templates.handlebars.builtins import HELPERS
from kernlet.templates.handlebars.names import Names, ambiguity, names_set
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
from kernlet.templates.helpers import FUNCTIONS

__all__ = [
    "FUNCTIONS",
    "HELPERS",
    "Block",
    "Body",
    "Call",
    "Expression",
    "InlinePartial",
    "Literal",
    "Names",
    "Node",
    "Output",
    "Partial",
    "Path",
    "Statement",
    "Template",
    "Text",
    "ambiguity",
    "children",
    "names_set",
    "parse",
    "walk",
]
