"""`ollama:` against a real Ollama, whose model has a window of 256 tokens."""

import os
import subprocess
import time
import urllib.request

import pytest

from kernlet import CallResult, ContextLengthError, FunctionCall, Kernel, KernelWarning
from kernlet.connectors import OpenAIChat
from kernlet.connectors.local.sources import locate
from kernlet.connectors.local.store import fetch
from tests.support.chats import asking
from tests.support.programs import find_program, free_port, unavailable
from tests.support.provider import whole


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    program = find_program("ollama", ["ollama=*=cpu*"])
    if program is None:
        unavailable("No ollama was found, and micromamba could not install one.")
    home, address = tmp_path_factory.mktemp("ollama"), f"127.0.0.1:{free_port()}"
    environment = os.environ | {"HOME": str(home), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    quiet = {"env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    model = fetch(locate("HuggingFaceTB/SmolLM2-135M-Instruct"))
    (home / "Modelfile").write_text(
        f"FROM {model}\nPARAMETER num_ctx 256\nPARAMETER num_thread 1\n"
    )
    with subprocess.Popen([program, "serve"], **quiet) as server:
        try:
            wait_for(f"http://{address}")
            subprocess.run([program, "create", "smol"], cwd=home, check=True, **quiet)
            yield Kernel(OpenAIChat("smol", preset="ollama", base_url=address))
        finally:
            server.terminate()


def wait_for(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        try:
            return direct.open(url, timeout=5).close()
        except OSError:
            time.sleep(0.1)
    pytest.fail("Ollama did not start.")


@pytest.mark.model
async def test_a_conversation_that_fits_is_answered(ollama, chat):
    history, made = asking("What is the weather?"), FunctionCall("p.weather", {"city": "Oslo"})
    history.add_assistant_message(made)
    history.add(CallResult(made, "snow").to_message())
    history.add_user_message("Say hello.")
    assert (await chat(ollama, history, {"max_tokens": 4})).usage.output_tokens > 0


@pytest.mark.model
@pytest.mark.parametrize("later", [[], ["Fine.", "What did I say?"]])
async def test_a_conversation_that_would_be_cut_is_an_error(ollama, chat, later):
    history = asking("word " * 300)
    for add, text in zip((history.add_assistant_message, history.add_user_message), later):  # noqa: B905
        add(text)
    with pytest.raises(ContextLengthError, match=r"of 256 tokens.*OLLAMA_CONTEXT_LENGTH"):
        await chat(ollama, history, {"max_tokens": 4})


@pytest.mark.model
async def test_an_answer_that_outgrew_the_window_is_an_error(ollama):
    long_answer = {"type": "array", "items": {"const": 1}, "minItems": 40, "maxItems": 40}
    with pytest.raises(ContextLengthError, match="and its answer"):
        await ollama.chat(asking("word " * 205), {"max_tokens": 60, "response_format": long_answer})


async def test_a_short_request_needs_no_trial(provider):
    await Kernel(provider.service(preset="ollama")).chat(asking())
    assert [received.path for received in provider.received] == ["/v1/chat/completions"]


async def test_a_window_that_cannot_be_learnt_is_reported(provider):
    provider.loaded = None
    with pytest.warns(KernelWarning, match="may cut a long prompt"):
        await Kernel(provider.service(preset="ollama")).chat(asking("word " * 1000))


async def test_a_refusal_stands_when_the_window_can_no_longer_be_learnt(provider):
    def refuse(body):
        provider.loaded = None
        return whole({"error": "the input length exceeds the context length"}, 400)

    provider.script(refuse).loaded = []
    with pytest.raises(ContextLengthError, match="OLLAMA_CONTEXT_LENGTH"):
        await Kernel(provider.service(preset="ollama")).chat(asking())
