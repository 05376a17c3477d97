"""Rows, series and tables keep their names when they become text."""

import contextlib
import json
import sqlite3
from typing import NamedTuple

import asyncpg
import msgspec
import numpy
import pandas
import polars
import pydantic
import pytest
import sqlalchemy

from kernlet import Kernel, KernelFunction
from kernlet.contents import to_text
from kernlet.testing import ScriptedChat
from tests.support.postgres import postgres, postgres_server  # noqa: F401

QUERY, ROW = "SELECT 30 AS paid, 90 AS owed", {"paid": 30, "owed": 90}


def seen(value):
    return json.loads(to_text(value))


def test_sqlites_rows_keep_their_names_and_repeated_columns():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        assert seen(connection.execute(QUERY).fetchall()) == [ROW]
        joined = connection.execute("SELECT 1 AS id, 2 AS id").fetchone()
        assert seen(joined) == [["id", 1], ["id", 2]]


def test_sqlalchemys_rows():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as connection:
        assert seen(connection.execute(sqlalchemy.text(QUERY)).all()) == [ROW]
    engine.dispose()


async def test_asyncpgs_records(postgres):  # noqa: F811
    connection = await asyncpg.connect(postgres)
    try:
        assert seen(await connection.fetch(QUERY)) == [ROW]
    finally:
        await connection.close()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pandas.Series(ROW), ROW),
        (pandas.Series({2020: 1, 2021: 2}), {"2020": 1, "2021": 2}),
        (type("Own", (pandas.DataFrame,), {})([ROW]), [ROW]),
        (pandas.Series([1.5, None]), [1.5, None]),
        (pandas.DataFrame([ROW] * 100), [ROW] * 100),
        (pandas.DataFrame([ROW]).groupby("paid").sum(), [ROW]),
        (
            pandas.DataFrame({"a": pandas.to_datetime(["2027-01-02", None])}),
            [{"a": "2027-01-02 00:00:00"}, {"a": None}],
        ),
        (polars.DataFrame([ROW] * 100), [ROW] * 100),
        (polars.Series("a", range(100)), list(range(100))),
        (numpy.array([(30, 90)], [("paid", "i4"), ("owed", "i4")]), [ROW]),
    ],
)
def test_series_and_tables_are_written_whole(value, expected):
    assert seen(value) == expected


class Account(NamedTuple):
    paid: int
    owed: int


def test_the_rules_hold_inside_models_and_structs():
    class Model(pydantic.BaseModel):
        rows: list[Account] = pydantic.Field(serialization_alias="all")

    class Struct(msgspec.Struct, tag="s", rename={"rows": "all"}):
        rows: list[Account]
        _password: str = "secret"

    assert seen(Model(rows=[(30, 90)])) == {"all": [ROW]}
    assert seen(Struct([Account(30, 90)])) == {"type": "s", "all": [ROW]}


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame])
@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("handlebars", "{{#each rows}}{{paid}};{{/each}}{{totals.count}}"),
        ("jinja2", "{% for row in rows %}{{ row.paid }};{% endfor %}{{ totals.count }}"),
        ("liquid", "{% for row in rows %}{{ row.paid }};{% endfor %}{{ totals.count }}"),
    ],
)
async def test_a_template_loops_over_a_frames_rows(frame, format, text):
    chat, prompt = ScriptedChat("ok"), KernelFunction.from_prompt(text, format=format)
    await Kernel(chat).invoke(prompt, rows=frame([ROW, ROW]), totals=pandas.Series({"count": 2}))
    assert chat.requests[0].messages[0].text == "30;30;2"
