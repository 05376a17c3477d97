import pytest

from kernlet.plugins.guards import header_secrets

KEY = "wk_a1b2c3d4e5f6"


@pytest.mark.parametrize(
    ("headers", "hidden"),
    [
        ({"X-Workspace-Key": KEY}, {KEY}),
        ({"X-Auth-Token-V2": KEY}, {KEY}),
        ({"spaceKey": KEY, "X-Page-Token": KEY}, set()),
        ({"Cookie": f"region=us-east-1; version=2024-01-v2; visit={KEY}"}, {KEY}),
    ],
)
def test_a_name_is_read_by_its_words_and_a_value_by_its_runs(headers, hidden):
    assert set(header_secrets(headers)) == hidden
