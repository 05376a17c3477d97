from datetime import UTC, date, datetime

import pytest

from kernlet import ConfigurationError, FunctionError, Kernel, PromptTemplate
from kernlet.plugins import LunarPlugin, MathPlugin, TextPlugin, TimePlugin


async def render(source, today=date(2025, 7, 25)):
    kernel = Kernel()
    clock = lambda: datetime(2027, 1, 2, 18, 4, 5, tzinfo=UTC)  # noqa: E731
    kernel.add_plugin(TimePlugin("Asia/Tokyo", clock=clock), "time")
    kernel.add_plugin(LunarPlugin(clock=lambda: today), "lunar")
    kernel.add_plugin(TextPlugin(), "text")
    kernel.add_plugin(MathPlugin(), "math")
    return str(await PromptTemplate(source).render(kernel))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{time.Now}}", "Sunday, 03 January 2027 03:04:05"),
        ("{{time.UtcNow}}", "Saturday, 02 January 2027 18:04:05"),
        ("{{time.NowInZone 'Europe/Oslo'}}", "Saturday, 02 January 2027 19:04:05 CET"),
        ("{{time.Date}}|{{time.Today}}", "Sunday, 03 January 2027|Sunday, 03 January 2027"),
        ("{{time.IsoDate}} {{time.Time}} {{time.DayOfWeek}}", "2027-01-03 03:04:05 Sunday"),
        ("{{time.Year}} {{time.Month}} {{time.MonthNumber}} {{time.Day}}", "2027 January 01 03"),
        ("{{time.Hour}} {{time.HourNumber}} {{time.Minute}} {{time.Second}}", "3 AM 03 04 05"),
        ("{{time.TimeZoneName}} {{time.TimeZoneOffset}}", "JST +09:00"),
        ("{{time.DaysAgo '3'}}", "Thursday, 31 December 2026"),
        ("{{time.DateMatchingLastDayName 'Sunday'}}", "Sunday, 27 December 2026"),
        ("{{text.Trim ' a '}}|{{text.TrimStart ' a '}}|{{text.TrimEnd ' a '}}", "a|a | a"),
        ("{{text.Uppercase 'a'}}{{text.Lowercase 'B'}}{{text.Length '雨a'}}", "Ab2"),
        ("{{text.Concat 'a' input2='b'}}{{text.Echo 'c'}}", "abc"),
        ("{{math.Add '0.1' amount='0.2'}} {{math.Subtract '1' amount='3'}}", "0.3 -2"),
        ("{{math.Multiply '9007199254740993' amount='1.0'}}", "9007199254740993"),
        ("{{math.Divide '1' amount='4'}}", "0.25"),
        ("{{lunar.today}}", "农历2025年闰六月初一"),
    ],
)
async def test_functions_answer_to_semantic_kernels_names(source, text):
    assert await render(source) == text


@pytest.mark.parametrize(
    ("festival", "today", "falls_on"),
    [
        ("中秋节", date(2025, 7, 25), date(2025, 10, 6)),
        ("Mid-Autumn Festival", date(2025, 10, 6), date(2025, 10, 6)),
        ("中秋", date(2025, 10, 7), date(2026, 9, 25)),
        ("除夕", date(2025, 1, 1), date(2025, 1, 28)),
        ("腊八节", date(2025, 1, 1), date(2025, 1, 7)),
        ("Chinese New Year", date(2025, 12, 31), date(2026, 2, 17)),
        ("清明", date(2025, 4, 5), date(2026, 4, 5)),
        ("冬至", date(2025, 1, 1), date(2025, 12, 21)),
    ],
)
async def test_days_until_a_festival(festival, today, falls_on):
    days = await render(f"{{{{lunar.days_until '{festival}'}}}}", today)
    assert int(days) == (falls_on - today).days


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{math.divide '1' amount='0'}}", "divided by zero"),
        ("{{time.now_in_zone 'Asia/Tokio'}}", "Did you mean 'Asia/Tokyo'"),
        ("{{time.days_ago '9999999'}}", "outside the years"),
        ("{{lunar.days_until 'Easter'}}", "Known: 除夕"),
    ],
)
async def test_a_mistake_is_told_to_the_model(source, problem):
    with pytest.raises(FunctionError, match=problem):
        await render(source)


def test_an_unknown_zone_is_refused_at_once():
    with pytest.raises(ConfigurationError, match="no time zone"):
        TimePlugin("Mars/Olympus")
