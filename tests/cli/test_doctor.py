"""`kernlet doctor` against scripted servers, each broken in one way."""

import base64
import json
import re
import socket
from dataclasses import replace

import pytest

from tests.support.doctor import examine
from tests.support.files import write
from tests.support.provider import RESET, STALL, Raw, Turn, call, delta, sse, whole

KEY = "key-0123456789abcdef"
COUNTING = ", ".join(map(str, range(1, 31)))
WORDS = [delta({"content": word}) for word in COUNTING.split()]


def topic(body):
    text = json.dumps(body["messages"])
    if body["messages"][-1]["role"] == "tool":
        return "result"
    topics = {"France": "chat", "Count": "stream", "lanterns": "calls", "Ada": "typed"}
    return next(name for word, name in topics.items() if word in text)


def server(counted=lambda body: [body["messages"], body.get("tools")], **faults):
    """A sound server and model, but for the replies in `faults`. `counted` gives the prompt."""

    def answer(body):
        sound = {
            "chat": "Paris.",
            "stream": COUNTING,
            "calls": call("count_stock", item="lantern"),
            "result": body["messages"][-1]["content"],
            "typed": '{"name": "Ada", "age": 36}',
        }
        reply = (sound | faults)[topic(body)]
        reply = reply(body) if callable(reply) else reply
        reply = Turn(reply) if isinstance(reply, str) else reply
        if isinstance(reply, Raw) or reply.usage != Turn().usage:
            return reply
        prompt = counted(body)
        usage = prompt and {"prompt_tokens": len(json.dumps(prompt)), "completion_tokens": 5}
        return replace(reply, usage=usage)

    return answer


def error(status, message):
    return whole({"error": {"message": message}}, status)


@pytest.fixture
def doctor(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def run(replies, *options):
        provider.default = replies
        return examine("openai:m", *options)

    return run


def test_a_sound_server_passes(provider, cli):
    provider.default = server()
    done = cli("doctor", "openai:m")
    assert (done.returncode, done.stderr, done.stdout.count(" pass ")) == (0, "", 7)
    assert [body["max_tokens"] for body in provider.requests] == [2048] * 7


def cut(text, tokens):
    return Turn(text, finish="length", usage={"prompt_tokens": 9, "completion_tokens": tokens})


def garbled_in_a_stream(body):
    return Turn(calls=(("count_stock", '{"item' if body.get("stream") else {"item": "a"}),))


BUFFERED = b"".join(sse(*WORDS, delta({}, "stop") | {"usage": Turn().usage}, "[DONE]").parts)
FAULTS = [
    ("chat", "Server fault: The reply is empty", {"chat": ""}),
    ("chat", "Server fault: .*special token", {"chat": "Paris<|im_end|>"}),
    ("chat", "Weak model: .*Lyon", {"chat": "Lyon"}),
    ("chat", "Out of tokens: .*--max-tokens", {"chat": cut("", 2048)}),
    ("chat", "ran on to the token limit", {"chat": cut("Paris Paris", 2048)}),
    ("chat", "Context too small", {"chat": cut("Par", 20)}),
    ("chat", "Refused", {"chat": Turn("No", finish="content_filter")}),
    ("chat", "Server error: .*only streams", {"chat": error(400, "It only streams.")}),
    ("stream", "one piece", {"stream": lambda body: Turn(COUNTING).render({}, 0)}),
    ("stream", "one piece", {"stream": COUNTING.replace(" ", "")}),
    ("stream", "30 pieces came all at once", {"stream": sse(1.2, BUFFERED)}),
    ("stream", "Reply cut short", {"stream": sse(*WORDS)}),
    ("stream", "Reply cut short", {"stream": sse(*WORDS, 0.05, RESET)}),
    ("stream", "Weak model", {"stream": "No."}),
    ("calls", "Weak model: The function was in the prompt", {"calls": "Many."}),
    ("calls", "Server fault: .*dropped", {"calls": "Many.", "counted": lambda b: b["messages"]}),
    ("calls", "Server fault: .*left in the text", {"calls": 'So: {"name": "count_stock"} it is'}),
    ("calls", "Server error: .*--enable-auto-tool-choice", {"calls": error(500, "No tools.")}),
    ("calls", "Context too small", {"calls": error(400, "It exceeds the context size.")}),
    ("calls", "Weak model: .*could not run", {"calls": call("other")}),
    ("calls", "Weak model: .*was ignored", {"result": "Some."}),
    ("calls", "Weak model: .*was ignored", {"result": call("count_stock", item="a")}),
    (
        "calls",
        "Server fault: .*ignored",
        {"result": "Some.", "counted": lambda b: b["messages"][0]},
    ),
    ("streamed calls", "Server fault", {"calls": garbled_in_a_stream}),
    ("typed output", "Server fault: The schema was not enforced", {"typed": "She is 36."}),
    ("typed output", "Weak model", {"typed": '{"name": "Bo", "age": 1}'}),
    ("usage", "7 of 7 replies lack", {"counted": lambda body: None}),
    ("usage", "include_usage", {"counted": lambda body: None if body.get("stream") else body}),
]


@pytest.mark.parametrize(("check", "cause", "faults"), FAULTS)
def test_a_fault_fails_its_own_check_and_no_other(doctor, check, cause, faults):
    report = doctor(server(**faults))
    assert (report.status, list(report.failures)) == (1, [check])
    assert re.search(cause, report.failures[check], re.S)
    assert "Mend: " in report.failures[check]


def test_with_no_token_counts_it_does_not_guess_whose_fault_it_is(doctor):
    report = doctor(server(calls="Many.", counted=lambda body: None))
    assert report.failures["calls"].startswith("Server or model")


def test_one_slip_and_a_repair_pass_with_a_remark(doctor):
    answers, typed = iter(["Lyon", "Paris"]), iter(["Ada, 36", '{"name": "Ada", "age": 36}'])
    report = doctor(server(chat=lambda body: next(answers), typed=lambda body: next(typed)))
    assert report.status == 0
    assert re.search("second try.*after a repair", report.text, re.S)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(401, "No."), "Key refused"),
        (error(429, "Slow down."), "Rate limit"),
        (error(404, "The model `m` does not exist."), "Unknown model"),
        (error(400, "Invalid model: m"), "Unknown model"),
        (error(404, "Not Found"), "Wrong base URL"),
        (Raw([b"<html>Welcome</html>"], content_type="text/html"), "Wrong base URL"),
        (Raw([STALL]), "Timed out"),
    ],
)
def test_a_hopeless_first_request_is_the_only_one(provider, doctor, reply, cause):
    report = doctor(reply, "--timeout", "2")
    assert report.failures["chat"].startswith(cause)
    assert (report.status, report.text.count("skipped"), len(provider.requests)) == (1, 5, 1)


def test_a_kept_connection_that_the_server_closes_is_no_fault(doctor):
    replies = iter([Raw([RESET]), COUNTING])
    assert doctor(server(stream=lambda body: next(replies))).status == 0


def test_an_unreachable_server(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")
        report = examine("openai:m")
    assert report.failures["chat"].startswith("Unreachable")
    assert report.text.count("skipped") == 5


@pytest.mark.usefixtures("no_real_requests")
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("openai:m", "Missing key: .*OPENAI_API_KEY"),
        ("opnai:m", "Bad model string: .*Did you mean 'openai'"),
        ("openai:", "Bad model string"),
        ("ollama-embedding:m", "not a chat or text model"),
        ("local:./missing.gguf", "Cannot start: .*missing.gguf"),
    ],
)
def test_a_service_that_cannot_be_made(model, cause):
    report = examine(model)
    assert (report.status, report.text.count("skipped")) == (1, 6)
    assert re.search(cause, report.failures["setup"])


def test_no_secret_or_control_character_is_shown(doctor):
    report = doctor(
        server(
            chat=f"Paris \x1b]0;title\x07 \u202e {KEY}",
            calls=error(400, f"{KEY} sk-upstream-0123456789 http://ann:hunter2@proxy"),
            typed="x" * 325 + KEY,
        )
    )
    assert not re.search("key-01|upstream|hunter2|[\x1b\x07\u202e]", report.text)
    assert ("\\x1b]0;title" in report.text, "[hidden]" in report.text) == (True, True)


def test_a_password_in_the_base_url_is_not_shown(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//ann:pw1@"))
    header = base64.b64encode(b"ann:pw1").decode()
    provider.default = error(401, f"Neither pw1 nor Basic {header} is right.")
    assert "Neither [hidden] nor Basic [hidden]" in examine("openai:m").text


APP = """
from kernlet import Kernel
from kernlet.connectors import OpenAIChat
from kernlet.errors import report

class Wary(OpenAIChat):
    async def complete(self, request, emit=None):
        if request.tools:
            report("Tools are new to key-in-the-code.")
        return await super().complete(request, emit)

kernel = Kernel({"first": OpenAIChat("a"), "second": Wary("b", api_key="key-in-the-code")})
"""


def test_a_kernels_service_is_checked_and_its_warnings_are_shown(provider, cli, tmp_path):
    write(tmp_path, {"app.py": APP})
    provider.default = server()
    assert (cli("doctor", "-k", "app.py:kernel").returncode, provider.last["model"]) == (0, "a")
    done = cli("doctor", "second", "-k", "app.py:kernel")
    assert (done.returncode, provider.last["model"]) == (0, "b")
    assert re.search(r"\ncalls +pass .*\n +Warning: Tools are new to \[hidden\].\nstr", done.stdout)
