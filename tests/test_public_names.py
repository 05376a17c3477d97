"""The reference is the list of public names, and the code is held to it."""

import importlib
import re
from pathlib import Path

import pytest

import kernlet
from kernlet.experimental import NOTE

TEXT = (Path(__file__).parent.parent / "docs" / "reference.md").read_text("utf-8")
ROOT, OTHERS = TEXT.split("## `kernlet`")[1].split("## Other modules")
ROWS = {"kernlet": ROOT, **dict(re.findall(r"^\| `(kernlet\.\w+)` \|(.*)", OTHERS, re.M))}


@pytest.mark.parametrize("name", ROWS)
def test_a_module_exports_what_the_reference_lists(name):
    module, row = importlib.import_module(name), ROWS[name]
    exported = set(module.__all__) - (set() if module is kernlet else set(kernlet.__all__))
    assert exported == set(re.findall(r"`(\w+)`", row))
    for each in exported:
        if (getattr(module, each).__doc__ or "").startswith(NOTE):
            assert "All experimental" in row or f"`{each}` (experimental)" in row
