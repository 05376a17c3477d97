import pytest
from jsonschema import Draft202012Validator

from kernlet.schema.definitions import hoist
from kernlet.schema.references import alternatives

NUMBER, WORD = {"type": "integer"}, {"type": "string"}


@pytest.mark.parametrize(
    "reference", ["#/$defs/a~1b", "#/$defs/a%20b", "#/$defs/pair/prefixItems/1"]
)
def test_a_reference_may_have_escapes_and_indexes(reference):
    root = {"$defs": {"a/b": NUMBER, "a b": NUMBER, "pair": {"prefixItems": [WORD, NUMBER]}}}
    assert alternatives({"$ref": reference}, root) == [NUMBER]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$ref": "#/$defs/Item", "$defs": {"Item": NUMBER}}, 1, "a"),
        ({"$ref": "#/definitions/a~1b", "definitions": {"a/b": NUMBER}}, 1, "a"),
        ({"$ref": "#/$defs/Item/items", "$defs": {"Item": {"items": NUMBER}}}, 1, "a"),
        ({"type": "array", "items": {"$ref": "#"}}, [[]], [{}]),
        ({"properties": {"a": NUMBER, "b": {"$ref": "#/properties/a"}}}, {"b": 1}, {"b": "a"}),
    ],
)
def test_a_schema_means_the_same_inside_another(schema, good, bad):
    shared = {"Item": WORD}
    outer = {"type": "object", "properties": {"x": hoist(schema, shared)}, "$defs": shared}
    validator = Draft202012Validator(outer)
    assert validator.is_valid({"x": good})
    assert not validator.is_valid({"x": bad})
    assert shared["Item"] == WORD


def test_equal_definitions_are_written_once():
    schema, shared = {"$ref": "#/$defs/Item", "$defs": {"Item": NUMBER}}, {}
    assert hoist(schema, shared) == hoist(schema, shared) == {"$ref": "#/$defs/Item"}
    assert shared == {"Item": NUMBER}
