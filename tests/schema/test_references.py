import pytest

from kernlet import DocumentError
from kernlet.schema.references import References


def test_a_pointer_may_lead_through_a_reference():
    root = {
        "components": {"$ref": "#/elsewhere"},
        "elsewhere": {"a": 1},
        "loop": {"$ref": "#/loop/a"},
    }
    assert References(root).target("#/components/a") == 1
    with pytest.raises(DocumentError, match="more references"):
        References(root).target("#/loop/a")
