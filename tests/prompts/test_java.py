"""Prompt files as Semantic Kernel for Java writes them."""

import json

import pytest

from kernlet import DocumentError, PromptTemplateConfig

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
TEXT = json.dumps(SCHEMA)


def response_format(value):
    text = (
        f"template: Hi\nexecution_settings:\n  default:\n    response_format: {json.dumps(value)}"
    )
    return PromptTemplateConfig.from_yaml(text).execution_settings["default"].response_format


@pytest.mark.parametrize(
    "value",
    [
        {"type": "json_schema", "json_schema": {"name": "Town", "strict": True, "schema": TEXT}},
        {"type": "JSON_SCHEMA", "jsonSchema": {"schema": SCHEMA}},
        {"type": "json_schema", "json_schema": json.dumps({"schema": SCHEMA})},
        TEXT,
    ],
)
def test_a_response_schema_may_be_text(value):
    assert response_format(value) == SCHEMA


def test_a_type_may_be_in_capitals():
    assert response_format({"type": "JSON_OBJECT"}) == "json"


def test_a_broken_schema_names_its_line():
    with pytest.raises(DocumentError, match=r"line 4.*not a JSON Schema"):
        response_format({"type": "json_schema", "json_schema": {"schema": '{"type": '}})


def test_a_variable_may_have_a_class_and_choices():
    text = "template: Hi\ninput_variables:\n- {name: size, type: java.lang.String, enum: [S, M]}"
    (size,) = PromptTemplateConfig.from_yaml(text).input_variables
    assert size.json_schema == {"enum": ["S", "M"]}
