from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID

import pytest

from kernlet import Kernel, PromptTemplate, TemplateError


class Status(Enum):
    SENT = "sent"


VALUES = {
    "status": Status.SENT,
    "day": date(2027, 1, 2),
    "noon": datetime(2027, 1, 2, 12, tzinfo=UTC),
    "id": UUID(int=1),
    "price": Decimal("0.10"),
    "tags": {"b", "a"},
    "thing": object(),
}


async def render(source):
    return str(await PromptTemplate(source, format="handlebars").render(Kernel(), VALUES))


@pytest.mark.parametrize(
    "condition",
    [
        'equals status "sent"',
        'equals "2027-01-02" day',
        'equals noon "2027-01-02T12:00:00Z"',
        f'equals id "{UUID(int=1)}"',
        'equals "5" 5',
        'equals "true" true',
        "equals price 0.1",
        'equals price "0.1"',
        'equals tags (array "a" "b")',
        'not (equals "5" "5.0")',
        'not (equals null "null")',
        'not (equals thing "a")',
        'greater_than day "2026-12-31"',
        'less_than noon "2027-01-03"',
        'less_than "2027-01-02" "2027-10-01"',
        "less_than_or_equal day noon",
        "greater_than_or_equal price 0.1",
        "and day (not absent) (not (and day 0))",
    ],
)
async def test_values_compare_as_they_are_written(condition):
    assert await render(f"{{{{{condition}}}}}") == "true"


async def test_decimals_stay_exact():
    assert await render('{{add price 0.2 "1"}} {{subtract 0.3 price}}') == "1.30 0.20"


async def test_a_date_is_not_compared_with_a_number():
    with pytest.raises(TemplateError, match="2027-01-02 and 12 are not two numbers, dates"):
        await render("{{less_than day 12}}")


async def test_a_set_has_a_length_and_items():
    assert await render("{{tags.length}} {{tags.[0]}} {{lookup tags 1}}") == "2 a b"
