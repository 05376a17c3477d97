import copy

import pytest

from kernlet.services import ChatRequest, Tool, Toolset
from tests.support.chats import asking
from tests.support.vendors import Vendor

TEXT = {"type": "string"}


def an_object(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


async def sent_for(provider, name, schema):
    before = copy.deepcopy(schema)
    await Vendor(name, provider).kernel().chat(asking(), {"response_format": schema})
    assert schema == before
    return provider.last


async def test_a_strict_schema_keeps_what_it_cannot_enforce_in_words(provider):
    schema = an_object(
        ["title", "seat"],
        title=TEXT | {"minLength": 2, "description": "Its name."},
        count={"type": "integer", "minimum": 1, "default": 2},
        seat={"$ref": "#/$defs/Seat", "description": "Where."},
    ) | {"$defs": {"Seat": an_object(row={"oneOf": [{"const": "A"}, {"type": "null"}]})}}
    wire = (await sent_for(provider, "openai", schema))["response_format"]["json_schema"]
    shut = {"additionalProperties": False}
    seat = an_object(row={"anyOf": [{"enum": ["A"]}, {"type": "null"}]}) | shut
    expected = an_object(
        title=TEXT | {"description": 'Its name. {"minLength":2}'},
        count={"type": "integer", "minimum": 1, "description": '{"default":2}'},
        seat={"anyOf": [{"$ref": "#/$defs/Seat"}], "description": "Where."},
    )
    assert (wire["strict"], wire["schema"]) == (True, expected | shut | {"$defs": {"Seat": seat}})


@pytest.mark.parametrize(
    "schema",
    [
        an_object([], note=TEXT),
        an_object(anything={}),
        an_object(counts={"type": "object", "additionalProperties": TEXT}),
        an_object(pair={"type": "array", "prefixItems": [TEXT, TEXT]}),
        an_object(a=TEXT) | {"additionalProperties": True},
    ],
)
async def test_a_schema_that_strictness_would_change_is_sent_as_it_is(provider, schema):
    wire = (await sent_for(provider, "responses", schema))["text"]["format"]
    assert (wire["strict"], wire["schema"]) == (False, schema)


async def test_anthropic_leaves_optional_properties_optional_up_to_its_limit(provider):
    schema = an_object([], n={"type": "integer", "minimum": 1})
    wire = (await sent_for(provider, "anthropic", schema))["output_config"]["format"]["schema"]
    told = {"type": "integer", "description": '{"minimum":1}'}
    assert wire == an_object([], n=told) | {"additionalProperties": False}
    body = await sent_for(
        provider, "anthropic", an_object([], **{f"p{n}": TEXT for n in range(25)})
    )
    assert "output_config" not in body and "p24" in body["system"][0]["text"]


async def test_a_tools_parameters_are_one_plain_object(provider):
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"list": {"type": "array"}, "pattern": TEXT | {"pattern": "^a"}},
        "oneOf": [{"required": ["list"]}],
    }
    request = ChatRequest(asking().messages, tools=Toolset([Tool("f", "", schema)]))
    await Vendor("gemini", provider).service().complete(request)
    assert provider.last["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"] == {
        "type": "object",
        "description": '{"oneOf":[{"required":["list"]}]}',
        "properties": {
            "list": {"type": "array", "items": {}},
            "pattern": TEXT | {"description": '{"pattern":"^a"}'},
        },
    }
