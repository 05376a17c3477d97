"""Which of OpenAI's two APIs a request goes to."""

import pytest
from azure.core.credentials import AccessToken

from kernlet import Kernel, ServiceError
from kernlet.connectors import AzureOpenAIChat
from tests.support import sdk_types
from tests.support.chats import AUTO, asking
from tests.support.provider import call, whole

NOT_FOUND = whole({"error": {"message": "No such path"}}, 404)
USE_RESPONSES = whole(
    {"error": {"message": "Function tools are not supported here. Please use /v1/responses."}}, 400
)


def f():
    return "done"


def apis(provider):
    return [received.path.rpartition("/")[2] for received in provider.received]


@pytest.mark.parametrize(
    ("model", "settings", "api"),
    [
        ("openai:gpt-5.6-sol", AUTO, "responses"),
        ("openai:gpt-6-astra", AUTO, "responses"),
        ("openai:gpt-7", AUTO, "responses"),
        ("azure:gpt-6-luna", AUTO, "responses"),
        ("openai:gpt-5.4", AUTO | {"reasoning_effort": "low"}, "responses"),
        ("openai:gpt-5.6-sol", {"reasoning_effort": "max"}, "responses"),
        ("openai:gpt-5.3-codex", {}, "responses"),
        ("openai:gpt-5.4", AUTO, "completions"),
        ("openai:gpt-5.6-sol", {"seed": 1, "choices": 2}, "completions"),
        ("openai:gpt-5.6-sol", AUTO | {"reasoning_effort": "none"}, "completions"),
        ("openai:llama-3", AUTO | {"reasoning_effort": "low"}, "completions"),
        ("openai-chat:gpt-6-astra", AUTO, "completions"),
        ("vllm:gpt-6-astra", AUTO, "completions"),
    ],
)
async def test_responses_is_used_where_it_is_needed(
    provider, monkeypatch, chat, model, settings, api
):
    for variable in ("OPENAI_BASE_URL", "AZURE_OPENAI_ENDPOINT", "VLLM_BASE_URL"):
        monkeypatch.setenv(variable, provider.url)
    assert (await chat(Kernel(model, plugins=[f]), asking(), settings)).text == "ok"
    check = sdk_types.responses if api == "responses" else sdk_types.chat_completions
    assert (apis(provider), check(provider.last)) == ([api], [])


async def test_a_conversation_moves_between_the_two(provider, chat):
    kernel, history = Kernel(provider.script(call("p-f")).service("gpt-6-sol")), asking()
    kernel.add_plugin([f], "p")
    assert (await chat(kernel, history, AUTO)).call_results[0].value == "done"
    history.add_user_message("Thanks")
    await chat(kernel, history)
    assert apis(provider) == ["responses", "responses", "completions"]
    assert ("tool", "done") in provider.said


async def test_a_gateway_without_responses_keeps_chat_completions(provider, chat):
    kernel = Kernel(provider.script(NOT_FOUND).service("gpt-6-sol"), plugins=[f])
    for _ in range(2):
        assert (await chat(kernel, asking(), AUTO)).text == "ok"
    assert apis(provider) == ["responses", "completions", "completions"]


async def test_a_missing_model_does_not_change_the_choice(provider):
    kernel = Kernel(provider.script(NOT_FOUND, NOT_FOUND).service("gpt-6-sol"), plugins=[f])
    with pytest.raises(ServiceError, match="Check the model's name"):
        await kernel.chat(asking(), AUTO)
    await kernel.chat(asking(), AUTO)
    assert apis(provider) == ["responses", "completions", "responses"]


async def test_a_deployment_of_any_name_follows_the_servers_advice(provider, chat):
    provider.script(USE_RESPONSES)
    kernel = Kernel(AzureOpenAIChat("production", base_url=provider.origin), plugins=[f])
    for _ in range(2):
        assert (await chat(kernel, asking(), AUTO)).text == "ok"
    assert apis(provider) == ["completions", "responses", "responses"]


async def test_advice_that_cannot_be_followed_is_the_error(provider):
    with pytest.raises(ServiceError, match="Function tools are not supported"):
        await provider.script(USE_RESPONSES, NOT_FOUND).kernel(f).chat(asking(), AUTO)


@pytest.mark.parametrize(
    ("tail", "version", "path", "sent_version"),
    [
        ("", None, "/openai/v1/responses", None),
        ("", "2024-10-21", "/openai/v1/responses", None),
        ("", "2025-04-01-preview", "/openai/responses", "2025-04-01-preview"),
        ("/openai/responses?api-version=2025-04-01", None, "/openai/responses", "2025-04-01"),
        ("/team/openai/v1/responses", None, "/team/openai/v1/responses", None),
    ],
)
async def test_responses_at_azure_with_a_credential(provider, tail, version, path, sent_version):
    class Credential:
        def get_token(self, *scopes):
            return AccessToken("secret-token", 2**40)

    options = {"api_version": version, "credential": Credential(), "base_model": "gpt-6-sol"}
    service = AzureOpenAIChat("prod", base_url=provider.origin + tail, **options)
    await Kernel(service, plugins=[f]).chat(asking(), AUTO)
    (received,) = provider.received
    assert (received.path, received.query.get("api-version")) == (path, sent_version)
    assert (received.headers["Authorization"], provider.last["model"]) == (
        "Bearer secret-token",
        "prod",
    )


async def test_an_unverified_organisation_gets_no_summary_and_no_unasked_stream(provider):
    provider.script(whole({"error": {"message": "Your organization must be verified."}}, 400))
    kernel = Kernel(provider.service("gpt-6-sol"), plugins=[f])
    for _ in range(2):
        assert (await kernel.chat(asking(), AUTO | {"reasoning_effort": "high"})).text == "ok"
    sent = [(body["reasoning"].get("summary"), body.get("stream")) for body in provider.requests]
    assert sent == [("auto", True), (None, None), (None, None)]


@pytest.mark.parametrize(
    ("api", "refusal", "path"),
    [("chat", USE_RESPONSES, "completions"), ("responses", NOT_FOUND, "responses")],
)
async def test_an_api_that_the_user_chose_is_never_left(provider, api, refusal, path):
    at_azure = AzureOpenAIChat("gpt-6-sol", base_url=provider.origin, profile={"api": api})
    for service in (provider.service("gpt-6-sol", profile={"api": api}), at_azure):
        provider.script(refusal)
        with pytest.raises(ServiceError):
            await Kernel(service, plugins=[f]).chat(asking(), AUTO)
    assert apis(provider) == [path, path]


@pytest.mark.parametrize(
    ("deployment", "model"),
    [
        ("gpt-5-prod", "gpt-5"),
        ("gpt-5.6-production", "gpt-5.6"),
        ("gpt-5.6-cybersecurity", "gpt-5.6"),
        ("gpt-5.6-chatbot", "gpt-5.6"),
        ("gpt-5-chatbot", "gpt-5"),
        ("gpt-5.4-pro-eu", "gpt-5.4-pro"),
    ],
)
def test_only_a_whole_word_in_a_name_tells_the_kind_of_model(provider, deployment, model):
    one, two = (AzureOpenAIChat(name, base_url=provider.origin) for name in (deployment, model))
    assert one.profile == two.profile


async def test_an_openai_model_under_another_name_makes_no_calls_in_text(provider):
    provider.default = '{"name": "p-f", "arguments": {}}'
    at_azure = AzureOpenAIChat("prod", base_url=provider.origin, base_model="gpt-6-sol")
    for service in (at_azure, provider.service("alias", profile="gpt-6-sol")):
        kernel = Kernel(service)
        kernel.add_plugin([f], "p")
        result = await kernel.chat(asking(), AUTO | {"reasoning_effort": "none"})
        assert (result.text, list(result.call_results)) == (provider.default, [])
