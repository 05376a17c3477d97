import os

import pytest
from hypothesis import settings

from tests.support.provider import Provider

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_real_providers(monkeypatch):
    """A developer's own keys, endpoints and proxies must not reach a test."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name.startswith("AZURE_OPENAI_"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("KERNLET_MODEL", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.close()


@pytest.fixture(params=["whole", "streamed"])
def chat(request):
    """`kernel.chat`, and the same through `chat_stream`."""

    async def run(kernel, *arguments, **options):
        if request.param == "whole":
            return await kernel.chat(*arguments, **options)
        stream = kernel.chat_stream(*arguments, **options)
        async for _ in stream:
            pass
        return stream.result

    return run
