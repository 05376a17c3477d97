"""Every Python example in the manual runs.

The blocks of a page share their names, and may `await`. A `print(…)  # text` must print that text.
`openai:` leads to a loopback server that says "ok", unless a comment before the block scripts it:
`<!-- replies: call("p-f", x=1), "text" -->`.
"""

import ast
import inspect
import re
from pathlib import Path

import pytest

from tests.support import provider as scripting

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:^<!-- replies: ([^\n]*) -->\n+)?^```python\n(.*?)^```", re.M | re.S)


def with_examples(page):
    text = page.read_text("utf-8")
    marks = [pytest.mark.model] * bool(re.search(r"local:|Local[A-Z]", text))
    return [pytest.param(page, id=page.name, marks=marks)] * bool(BLOCK.search(text))


@pytest.mark.filterwarnings("ignore::kernlet.experimental.ExperimentalWarning")
@pytest.mark.parametrize("page", [param for page in PAGES for param in with_examples(page)])
async def test_examples_run(page, provider, monkeypatch, capsys, tmp_path, request):
    if "kernlet.temporal" in page.read_text("utf-8"):
        monkeypatch.setenv("TEMPORAL_ADDRESS", request.getfixturevalue("temporal"))
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names = {"__name__": __name__}
    for replies, source in BLOCK.findall(page.read_text("utf-8")):
        provider.script(*eval(f"[{replies}]", vars(scripting).copy()))
        code = compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        if inspect.iscoroutine(running := eval(code, names)):
            await running
        printed = capsys.readouterr().out.splitlines()
        for promised in re.findall(r"^\s*print\(.*\)  # (.*)", source, re.M):
            assert promised in printed
        assert not provider.replies


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
