"""`kernlet doctor` against llama.cpp's own HTTP server, with the default model."""

import contextlib

import pytest

from kernlet import run_sync
from kernlet.connectors.local.process import Worker
from kernlet.connectors.local.protocol import Order
from kernlet.connectors.local.sources import DEFAULT_MODEL, locate
from tests.support.doctor import examine
from tests.support.files import write

pytestmark = pytest.mark.model

WITHOUT_TOOLS = """\
{%- for message in messages %}
{{- '<|start_of_role|>' + message.role + '<|end_of_role|>' + (message.content or '') }}
{{- '<|end_of_text|>\\n' }}
{%- endfor %}
{{- '<|start_of_role|>assistant<|end_of_role|>' }}"""
# The doctor sets no temperature, and a test must not depend on what is sampled.
APP = """
from msgspec.structs import replace
from kernlet import Kernel
from kernlet.connectors import OpenAIChat

class Greedy(OpenAIChat):
    async def complete(self, request, emit=None):
        settings = replace(request.settings, temperature=0)
        return await super().complete(replace(request, settings=settings), emit)

kernel = Kernel(Greedy("m", preset="llamacpp", base_url={url!r}, api_key={key!r}))
"""


@contextlib.contextmanager
def serving(**options):
    worker = Worker(Order(locate(DEFAULT_MODEL), context_length=1024, **options))
    try:
        yield run_sync(worker.ready())
    finally:
        worker.stop()


@pytest.fixture(scope="module")
def server():
    with serving() as ready:
        yield ready


@pytest.fixture
def doctor(tmp_path):
    def run(address, key):
        write(tmp_path, {"served.py": APP.format(url=f"{address}/v1", key=key)})
        return examine("--kernel", str(tmp_path / "served.py"), "--timeout", "300")

    return run


def test_a_sound_server_passes(server, doctor):
    report = doctor(server.address, server.key)
    assert (report.failures, report.status) == ({}, 0)


def test_a_wrong_key_is_named(server, doctor):
    report = doctor(server.address, "not-the-right-key")
    assert report.failures["chat"].startswith("Key refused")


def test_a_wrong_base_url_is_named(server, doctor):
    report = doctor(f"{server.address}/elsewhere", server.key)
    assert report.failures["chat"].startswith("Wrong base URL")


def test_a_template_without_tools_is_the_servers_fault(doctor):
    with serving(chat_template=WITHOUT_TOOLS) as ready:
        report = doctor(ready.address, ready.key)
    assert report.failures["calls"].startswith("Server fault")
