import asyncio
import threading
import time

import pytest
from azure.core.credentials import AccessToken

from kernlet import AuthenticationError, ConfigurationError, Kernel, KernelWarning
from kernlet.connectors import AzureOpenAIChat
from tests.support.chats import asking
from tests.support.provider import whole

V1 = "/openai/v1/chat/completions"
DATED = "/openai/deployments/my%20model/chat/completions"


@pytest.fixture(autouse=True)
def _no_version(monkeypatch):
    monkeypatch.delenv("OPENAI_API_VERSION", raising=False)


class Credential:
    """Numbers its tokens. `failing` makes it raise."""

    def __init__(self, seconds):
        self.seconds, self.scopes, self.failing = seconds, [], False

    def get_token(self, *scopes):
        if self.failing:
            raise RuntimeError("Please run 'az login'")
        self.scopes += scopes
        return AccessToken(f"secret-token-{len(self.scopes)}", int(time.time()) + self.seconds)


class AsyncCredential(Credential):
    async def get_token(self, *scopes):
        await asyncio.sleep(0)
        return super().get_token(*scopes)


either_credential = pytest.mark.parametrize("kind", [Credential, AsyncCredential])


def kernel_on(provider, tail="", **options):
    return Kernel(AzureOpenAIChat("my model", base_url=provider.origin + tail, **options))


def tokens(provider):
    return [received.headers["Authorization"][-1] for received in provider.received]


@pytest.mark.parametrize(
    ("tail", "version", "path", "sent_version"),
    [
        ("/", None, V1, None),
        ("/openai", "v1", V1, None),
        ("/openai/v1/", "preview", V1, "preview"),
        ("", "2024-10-21", DATED, "2024-10-21"),
        (
            "/openai/deployments/x/chat/completions?api-version=2025-01-01",
            None,
            DATED,
            "2025-01-01",
        ),
        ("/team", None, f"/team{V1}", None),
    ],
)
async def test_addresses(provider, tail, version, path, sent_version):
    await kernel_on(provider, tail, api_version=version).chat(asking())
    (received,) = provider.received
    assert (received.path, received.query.get("api-version")) == (path, sent_version)
    assert received.body["model"] == "my model"


async def test_the_environment(provider, monkeypatch):
    with pytest.raises(ConfigurationError, match="AZURE_OPENAI_ENDPOINT"):
        Kernel("azure:d")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.origin)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    monkeypatch.setenv("OPENAI_API_VERSION", "2024-06-01")
    await Kernel("azure:my model").chat(asking(), {"max_tokens": 9})
    await kernel_on(provider, "/openai/v1").chat(asking(), {"max_tokens": 9})
    await kernel_on(provider, credential=Credential(3600)).chat(asking())
    old, new, _ = provider.received
    assert (old.path, old.body["max_tokens"]) == (DATED, 9)
    assert (new.path, new.body["max_completion_tokens"]) == (V1, 9)
    assert [r.headers.get("api-key") for r in provider.received] == ["key", "key", None]


def test_the_environments_key_serves_any_resource_unless_one_is_named(monkeypatch):
    url = "https://one.openai.azure.com"
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key")
    assert f"{url}/openai/v1" in repr(AzureOpenAIChat("d", base_url=url))
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://other.openai.azure.com")
    with pytest.raises(AuthenticationError, match="AzureCliCredential"):
        AzureOpenAIChat("d", base_url=url)


async def test_a_deployment_is_treated_as_its_base_model(provider):
    with pytest.warns(KernelWarning, match="temperature"):
        await kernel_on(provider, base_model="o3").chat(asking(), {"temperature": 0})
    assert "temperature" not in provider.last


@either_credential
async def test_a_token_that_lasts_one_second_is_fresh_on_the_second_call(provider, kind):
    kernel = kernel_on(provider, credential=kind(1))
    await kernel.chat(asking())
    await kernel.chat(asking())
    assert tokens(provider) == ["1", "2"]


@either_credential
def test_a_lasting_token_is_fetched_once_for_all_tasks_and_loops(provider, kind):
    credential = kind(3600)
    kernel = kernel_on(provider, credential=credential)

    async def crowd():
        await asyncio.gather(*(kernel.chat(asking()) for _ in range(5)))

    asyncio.run(crowd())
    asyncio.run(crowd())
    assert tokens(provider) == ["1"] * 10
    assert credential.scopes == ["https://cognitiveservices.azure.com/.default"]


async def test_a_synchronous_credential_does_not_block_the_loop(provider):
    loop, freed = asyncio.get_running_loop(), threading.Event()

    class Waiting(Credential):
        def get_token(self, *scopes):
            loop.call_soon_threadsafe(freed.set)
            assert freed.wait(10)
            return super().get_token(*scopes)

    assert (await kernel_on(provider, credential=Waiting(3600)).chat(asking())).text == "ok"


@either_credential
async def test_a_failed_refresh_is_an_error_only_once_the_token_is_spent(provider, kind):
    lasting, spent = kind(100), kind(1)
    kernels = [kernel_on(provider, credential=credential) for credential in (lasting, spent)]
    for kernel in kernels:
        await kernel.chat(asking())
    lasting.failing = spent.failing = True
    assert (await kernels[0].chat(asking())).text == "ok"
    with pytest.raises(AuthenticationError, match="az login"):
        await kernels[1].chat(asking())


async def test_a_token_is_in_no_error(provider):
    provider.script(whole({"error": {"message": "secret-token-1 has no role"}}, 401))
    with pytest.raises(AuthenticationError, match=r"\[key\] has no role"):
        await kernel_on(provider, credential=Credential(3600)).chat(asking())


@pytest.mark.parametrize(
    "options", [{"credential": "key"}, {"credential": Credential(1), "api_key": "k"}]
)
def test_a_faulty_credential_is_refused(provider, options):
    with pytest.raises(ConfigurationError, match="credential"):
        kernel_on(provider, **options)
