import dataclasses
import datetime
from typing import Literal

import pytest

from kernlet import ArgumentError, ConfigurationError, Image, Kernel, KernelWarning
from kernlet.connectors import LimitedService, ModelProfile, SchemaDialect
from tests.support.chats import AUTO, asking
from tests.support.formats import Say
from tests.support.vendors import KINDS, Vendor

SCHEMA = {"type": "object", "properties": {"plum": {"type": "string"}}, "required": ["plum"]}


@pytest.fixture(params=KINDS)
def vendor(request, provider):
    return Vendor(request.param, provider)


def f():
    return "done"


def test_a_dict_changes_only_its_own_fields(vendor):
    known, changed = vendor.service().profile, vendor.service(profile={"max_tools": 3}).profile
    assert known.context_window >= 128_000
    assert (changed.max_tools, changed.context_window) == (3, known.context_window)


def test_an_unknown_model_may_be_like_a_known_one(vendor):
    service = vendor.service("acme", profile=vendor.kind.model)
    assert service.profile == vendor.service().profile != vendor.service("acme").profile
    assert LimitedService(service, 1).profile == service.profile


async def test_every_connector_keeps_to_its_profile(vendor):
    profile = {"refused": ["top_p"], "schema": None, "required_call": False, "media": []}
    kernel = vendor.script(Say(calls=(("p-f", {}),))).kernel(f, profile=profile)
    settings = {"top_p": 0.5, "response_format": SCHEMA, "function_call_behavior": "required"}
    with pytest.warns(KernelWarning) as caught:
        await kernel.chat(asking(), settings)
    said, sent = " ".join(str(each.message) for each in caught), str(vendor.provider.requests[0])
    assert "top_p" in said and "cannot be made to call" in said
    assert "must fit this JSON Schema" in sent and "0.5" not in sent
    with pytest.raises(ArgumentError, match="cannot be sent images"):
        await kernel.chat(asking(Image("https://example.com/a.png")))
    with pytest.raises(ConfigurationError, match="takes 0"):
        await vendor.kernel(f, profile={"max_tools": 0}).chat(asking(), AUTO)


async def test_a_whole_profile(provider):
    schema = SchemaDialect(keywords=(), closed=True)
    service = provider.service(profile=ModelProfile(efforts=("low", "high"), schema=schema))
    with pytest.warns(KernelWarning, match="'high' is used"):
        await Kernel(service).chat(asking(), {"reasoning_effort": "max", "response_format": SCHEMA})
    assert provider.last["reasoning_effort"] == "high"
    assert provider.last["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        ({"context_windw": 1}, "Did you mean 'context_window'"),
        ({"efforts": ["extreme"]}, "efforts cannot be"),
        ({"refused": ["temprature"]}, "Did you mean 'temperature'"),
        ({"schema": {"strict": True}}, "unknown field `strict`"),
        (ModelProfile(api="rest"), "api cannot be"),
        (7, "not a int"),
    ],
)
def test_a_faulty_profile_is_named(provider, profile, said):
    with pytest.raises(ConfigurationError, match=said):
        provider.service(profile=profile)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def nested(depth):
    return record(inner=nested(depth - 1)) if depth else {"type": "string"}


def labels(count, length=1):
    return record(label={"enum": [str(n).rjust(length, "x") for n in range(count)]})


def wide(count):
    return record(**{f"p{n}": {"type": "string"} for n in range(count)})


@pytest.mark.parametrize(
    ("within", "beyond"),
    [
        (labels(1000), labels(1001)),
        (labels(250, 100), labels(251, 100)),
        (labels(100, 1000), labels(130, 1000)),
        (nested(10), nested(11)),
        (wide(5000), wide(5001)),
    ],
)
async def test_a_schema_past_openais_limits_is_not_strict(provider, within, beyond):
    for schema in (within, beyond):
        await Kernel(provider.service("gpt-6-luna")).chat(asking(), {"response_format": schema})
    sent = [body["response_format"]["json_schema"]["strict"] for body in provider.requests]
    assert sent == [True, False]


async def test_a_fine_tuned_model_is_only_told_of_formats(provider):
    @dataclasses.dataclass
    class Invoice:
        due: datetime.date
        kind: Literal["a", "b"]

    provider.script('{"due": "2027-01-01", "kind": "a"}')
    await Kernel(provider.service("ft:gpt-4.1-2025-04-14:acme::x")).chat(asking(), output=Invoice)
    sent = provider.last["response_format"]["json_schema"]
    assert sent["strict"]
    assert sent["schema"]["properties"]["due"] == {
        "type": "string",
        "description": '{"format":"date"}',
    }


def test_a_dict_changes_only_the_fields_of_the_schema_that_it_names(provider):
    schema = provider.service("gpt-6-sol", profile={"schema": {"max_depth": 3}}).profile.schema
    assert (schema.max_depth, schema.closed, schema.max_properties) == (3, True, 5000)
