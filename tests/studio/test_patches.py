import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernlet import DocumentError
from kernlet.documents import parse_json, parse_yaml
from kernlet.studio.patches import Document

YAML = """\
# 😀 head
a: |  # on the block
    one
    two

b:
- x: 1  # on x
  y: [1, {z: 2}]
c:
# tail
"""
JSON = """\
{ // head
\t"a": 'one', /* on a */
\tb: [{"x": 1, "y": [1, {"z": 2},]}],
\t"c": null // tail
}"""
PLACES = [("a",), ("c",), ("new",), ("c", "d"), ("b", 1), ("b", 0, "x"), ("b", 0, "y", 1, "w")]
TEXTS = st.text(st.sampled_from("a井 \n\t#:-|'\"{}\\\r\x85\u2028😀"), max_size=12)
VALUES = st.recursive(
    TEXTS | st.integers(-9, 9) | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("kl"), inner),
    max_leaves=3,
)


@pytest.mark.parametrize(("text", "parse"), [(YAML, parse_yaml), (JSON, parse_json)])
@settings(max_examples=400)
@given(keys=st.sampled_from(PLACES), value=VALUES)
def test_any_value_can_be_set_and_every_comment_stays(text, parse, keys, value):
    document = Document(text, parse is parse_yaml)
    document.set(keys, value)
    found = parse(document.text)
    for key in keys:
        found = found[key]
    assert found == value
    for comment in ("head", "on the block", "on x", "on a", "tail"):
        assert (comment in document.text) == (comment in text)


@pytest.mark.parametrize(
    ("before", "keys", "value", "after"),
    [
        ("a: |\n    x\n\nb: 1\n", ["a"], "x\ny\n", "a: |\n    x\n    y\n\nb: 1\n"),
        ("a: x # c\nb: 1", ["a"], "x\ny", "a: |- # c\n  x\n  y\nb: 1"),
        ("a: x\n", ["a"], "{{$b}}", 'a: "{{$b}}"\n'),
        ("a: x\n", ["a"], "no", 'a: "no"\n'),
        ("a:\n- b: 1\nc: 2\n", ["a", 1], {"b": "井"}, "a:\n- b: 1\n- b: 井\nc: 2\n"),
        ("a:\n- b: 1\n  c: 2\n", ["a", 0, "b"], None, "a:\n- c: 2\n"),
        ("a:\n- b: 1\nc: 2\n", ["a", 0], None, "a: []\nc: 2\n"),
        ('{\n\t"a": 1 // c\n}', ["b"], 2, '{\n\t"a": 1, // c\n\t"b": 2\n}'),
        ('{\n  "a": 1, // c\n  "b": 2\n}', ["b"], None, '{\n  "a": 1 // c\n}'),
        ('{ "a": 1, "b": 2 }', ["a"], None, '{ "b": 2 }'),
    ],
)
def test_a_change_is_written_as_a_person_would(before, keys, value, after):
    document = Document(before, is_yaml=before[0] != "{")
    if value is None:
        document.remove(keys)
    else:
        document.set(keys, value)
    assert document.text == after


def test_a_change_that_an_alias_would_spread_is_refused():
    document = Document("a: &shared\n  b: 1\nc: *shared\n", is_yaml=True)
    with pytest.raises(DocumentError, match="as source"):
        document.set(["a", "b"], 2)
