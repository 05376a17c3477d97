import json
from pathlib import Path

import pytest

from kernlet import DocumentError, FunctionCall, Image, Kernel, Media, RateLimitError, run_sync
from kernlet.testing import (
    RecordedChat,
    ReplayMismatch,
    RequestForbidden,
    ScriptedChat,
    ScriptEnded,
    forbid_real_requests,
)
from tests.support.chats import AUTO, asking, outputs
from tests.support.files import write
from tests.support.provider import call

KEY = "sk-not-a-real-key-123"
VERSION_1 = """{"version": 1, "model_id": "m", "exchanges": [{
  "request": {"messages": [{"role": "user", "parts": ["hi"]}], "settings": {"seed": 1},
              "tools": [], "tool_choice": "auto"},
  "reply": {"message": {"role": "assistant", "parts": ["hello"]}, "finish_reason": "length",
            "usage": {"input_tokens": 1, "output_tokens": 2,
                      "cached_tokens": 0, "reasoning_tokens": 0},
            "alternatives": [], "metadata": {"id": "r"}}}]}"""


async def test_a_scripted_service(chat):
    model = ScriptedChat(
        ["Counting.", FunctionCall("p.len", {"obj": "abc"})],
        lambda request: f"It is {request.messages[-1].text}.",
        RateLimitError("Slow down."),
    )
    kernel = Kernel(model)
    kernel.add_plugin([len], "p")
    result = await chat(kernel, asking(), AUTO)
    assert (result.text, result.history[1].text) == ("It is 3.", "Counting.")
    assert (list(model.requests[0].tools.by_name), result.usage.output_tokens > 0) == (
        ["p.len"],
        True,
    )
    with pytest.raises(RateLimitError):
        await chat(kernel, asking())
    with pytest.raises(ScriptEnded, match="request 4"):
        await chat(kernel, asking())


async def test_the_switch_holds_on_every_thread_and_inside_functions(provider):
    def nested():
        return run_sync(provider.kernel().invoke_prompt("hi"))

    kernel = Kernel(ScriptedChat(FunctionCall("functions.nested"), "fine"), plugins=[nested])
    with forbid_real_requests(), pytest.raises(RequestForbidden, match=provider.url):
        await kernel.chat(asking(), AUTO)
    assert provider.requests == []
    assert nested().text == "ok"


async def test_a_run_is_recorded_and_replayed(provider, chat, tmp_path):
    path = tmp_path / "new" / "run.json"
    provider.script(call("functions-len", obj="雨a"), "It is 2.")
    recorder = RecordedChat(path, provider.service(api_key=KEY), record=True)
    settings = AUTO | {"extra": {"search": {"key": KEY}}}
    first = await chat(Kernel(recorder, plugins=[len]), asking(), settings)
    with forbid_real_requests():
        kernel = Kernel(RecordedChat(path, "openai:needs-a-key"), plugins=[len])
        again = await chat(kernel, asking(), settings)
    assert (again, again.history, outputs(again.history)) == (first, first.history, ["2"])
    text = path.read_text("utf-8")
    assert KEY not in text
    assert '"obj": "雨a"' in text
    with pytest.raises(ReplayMismatch, match="have been used"):
        await chat(kernel, asking(), AUTO)


async def test_format_version_1_keeps_replaying_and_a_mismatch_shows(tmp_path):
    write(tmp_path, {"a.json": VERSION_1, "b.json": json.loads(VERSION_1) | {"version": 3}})
    kernel = Kernel(RecordedChat(tmp_path / "a.json"))
    with pytest.raises(ReplayMismatch, match=r'\n- +"hi"\n\+ +"ho"\n'):
        await kernel.invoke_prompt("ho", settings={"seed": 1})
    result = await kernel.invoke_prompt("hi", settings={"seed": 1})
    assert (result.text, result.finish_reason, result.usage.total_tokens) == ("hello", "length", 3)
    with pytest.raises(DocumentError, match=r"version 3\. Upgrade"):
        RecordedChat(tmp_path / "b.json")


async def test_a_recording_by_the_first_release_replays_with_its_calls_and_images():
    def add(a: int, b: int) -> int:
        return a + b

    kernel = Kernel(RecordedChat(Path(__file__).with_name("recording_version_1.json")))
    kernel.add_plugin([add], "p")
    history = asking("Add these")
    history.add_user_message(Image.from_bytes(b"GIF89a"), Image("https://example.com/a.png"))
    assert (await kernel.chat(history, AUTO)).text == "It is 3."
    assert outputs(history) == ["3"]


async def test_files_are_recorded_as_version_2_and_matched_by_their_content(tmp_path):
    def fetch() -> Media:
        return Media.from_bytes(content, "application/pdf", name="a.pdf")

    async def run(service):
        kernel = Kernel(service)
        kernel.add_plugin([fetch], "p")
        return (await kernel.chat(asking(), AUTO)).text

    path, content = tmp_path / "a.json", b"%PDF-1"
    await run(RecordedChat(path, ScriptedChat(FunctionCall("p.fetch"), "Read."), record=True))
    assert json.loads(path.read_text())["version"] == 2
    assert await run(RecordedChat(path)) == "Read."
    content = b"%PDF-2"
    with pytest.raises(ReplayMismatch):
        await run(RecordedChat(path))


def test_the_fixtures_as_a_user_meets_them(provider, program, tmp_path):
    source = """
from kernlet import Kernel, run_sync

def test_recorded(recorded_chat, no_real_requests):
    assert run_sync(Kernel(recorded_chat("openai:m")).invoke_prompt("hi")).text == "ok"

def test_forbidden(no_real_requests):
    run_sync(Kernel("openai:m").invoke_prompt("hi"))

def test_unused(scripted_chat):
    scripted_chat("never")
"""
    write(tmp_path, {"test_app.py": source})
    assert "--kernlet-record" in program("-m", "pytest", "-k", "recorded").stdout
    for options in (["--kernlet-record"], []):
        report = program("-m", "pytest", *options).stdout
        assert "1 failed, 2 passed, 1 error" in report
        assert "RequestForbidden" in report
        assert "never asked for" in report
    assert len(provider.requests) == 1
    assert (tmp_path / "recordings/test_app/test_recorded.json").exists()
