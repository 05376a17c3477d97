import pytest

from kernlet import AuthenticationError, ConfigurationError, Kernel, connectors
from kernlet.connectors import service_from_string
from tests.support import formats
from tests.support.chats import asking

# prefix: the variables for its address and its key, and the path under a bare origin
CHATS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions"),
    "openai-chat": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions"),
    "openai-responses": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", "/openai/v1/chat/completions"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY", "/v1beta/models/m:generateContent"),
    "ollama": ("OLLAMA_HOST", "OLLAMA_API_KEY", "/v1/chat/completions"),
    "llamacpp": ("LLAMACPP_BASE_URL", "LLAMA_API_KEY", "/v1/chat/completions"),
    **{
        name: (f"{name.upper()}_BASE_URL", f"{name.upper()}_API_KEY", f"{under}/chat/completions")
        for under, names in {
            "/v1": "vllm lmstudio",
            "/openai/v1": "groq",
            "": "deepseek mistral openrouter dashscope",
        }.items()
        for name in names.split()
    },
}


@pytest.fixture(autouse=True)
def _no_settings_of_the_developers(monkeypatch):
    for name in ("OLLAMA_HOST", "OPENAI_API_VERSION"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("prefix", CHATS)
async def test_each_prefix_sends_its_own_key_to_its_own_address(provider, monkeypatch, prefix):
    address, key, path = CHATS[prefix]
    for _, variable, _ in CHATS.values():
        monkeypatch.setenv(variable, f"key-in-{variable}")
    monkeypatch.setenv(address, provider.origin)
    provider.default = lambda body: formats.render(formats.Say("ok"), path, body)
    service = service_from_string(f"{prefix}:m")
    preset = {"preset": service.vendor.name} if type(service) is connectors.OpenAIChat else {}
    elsewhere = type(service)("m", base_url=f"{provider.origin}/elsewhere", **preset)
    for each in (service, elsewhere):
        assert (await Kernel(each).chat(asking())).text == "ok"
    keys = [
        [value.partition("key-in-")[2] for value in received.headers.values() if "key-in-" in value]
        for received in provider.received
    ]
    assert (provider.received[0].path, keys[0], any(keys[1:])) == (path, [key], False)


@pytest.mark.parametrize("prefix", ["openai-responses", "anthropic", "gemini", "groq", "mistral"])
def test_a_missing_key_names_its_variable(prefix):
    with pytest.raises(AuthenticationError, match=CHATS[prefix][1]):
        service_from_string(f"{prefix}:m")


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("box", "http://box:11434/v1"),
        ("box:1", "http://box:1/v1"),
        ("https://box/v1/", "https://box/v1"),
    ],
)
def test_ollama_host_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    service = service_from_string("ollama:qwen3:8b")
    assert repr(service) == f"OpenAIChat('qwen3:8b', base_url='{url}')"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("antropic:m", "Did you mean 'anthropic'"),
        ("gpt-4o", "provider:model"),
        ("groq:", "no model"),
    ],
)
def test_a_faulty_string(text, said):
    with pytest.raises(ConfigurationError, match=said):
        service_from_string(text)


@pytest.mark.parametrize(
    "options",
    [{"model": ""}, {"timeout": 0}, {"timeout": None}, {"max_retries": -1}, {"preset": "grok"}],
)
def test_a_faulty_option(provider, options):
    with pytest.raises(ConfigurationError):
        provider.service(**options)


def test_another_package_adds_a_prefix(tmp_path, monkeypatch):
    (tmp_path / "acme_models.py").write_text("def make(model):\n    return ('acme', model)\n")
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[kernlet.models]\nacme = acme_models:make\nollama = acme_models:make\nbroken = nowhere:f\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert service_from_string("acme:big:2") == ("acme", "big:2")
    assert isinstance(service_from_string("ollama:m"), connectors.OpenAIChat)
    with pytest.raises(ConfigurationError, match="nowhere:f"):
        service_from_string("broken:m")


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("OpenAIChat", "openai"),
        ("OpenAIResponses", "openai"),
        ("AnthropicChat", "anthropic"),
        ("GeminiChat", "gemini"),
        ("LocalEmbedding", "local"),
    ],
)
def test_one_connector_imports_no_other(program, name, own):
    code = f"import sys; from kernlet.connectors import {name}; print(*sys.modules)"
    loaded = {m.removeprefix("kernlet.connectors.") for m in program("-c", code).stdout.split()}
    assert loaded & {"openai", "anthropic", "gemini", "local", "numpy"} == {own}


@pytest.mark.parametrize(
    ("prefix", "variables", "expected"),
    [
        (
            "openai",
            {"OPENAI_ORG_ID": "org-1", "OPENAI_PROJECT_ID": "proj-1"},
            {"OpenAI-Organization": "org-1", "OpenAI-Project": "proj-1"},
        ),
        ("openai", {"OPENAI_CUSTOM_HEADERS": "X-A: 1\nX-B: a:b"}, {"X-A": "1", "X-B": "a:b"}),
        (
            "anthropic",
            {"ANTHROPIC_AUTH_TOKEN": "token"},
            {"Authorization": "Bearer token", "x-api-key": None},
        ),
        (
            "anthropic",
            {"ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_API_KEY": "key"},
            {"Authorization": None, "x-api-key": "key"},
        ),
        ("gemini", {"GOOGLE_API_KEY": "one", "GEMINI_API_KEY": "two"}, {"x-goog-api-key": "one"}),
        (
            "azure",
            {"AZURE_OPENAI_AD_TOKEN": "token", "AZURE_OPENAI_API_KEY": "key"},
            {"Authorization": "Bearer token", "api-key": None},
        ),
    ],
)
async def test_the_vendors_variables_go_to_the_vendors_address_alone(
    provider, monkeypatch, prefix, variables, expected
):
    address, _, path = CHATS[prefix]
    for name, value in (variables | {address: provider.origin}).items():
        monkeypatch.setenv(name, value)
    provider.default = lambda body: formats.render(formats.Say("ok"), path, body)
    service = service_from_string(f"{prefix}:m")
    for each in (service, type(service)("m", base_url=f"{provider.origin}/elsewhere")):
        await Kernel(each).chat(asking())
    home, elsewhere = (received.headers for received in provider.received)
    assert {name: home.get(name) for name in expected} == expected
    assert [name for name in expected if name in elsewhere] == []
