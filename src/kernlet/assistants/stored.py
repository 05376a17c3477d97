"""A thread as the database holds it: a log of messages, and the turn that is under way."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from kernlet import ChatHistory, Decision, HistoryError, Message
from kernlet.storage.database import Database, Schema, Steps


def _create(database: Database) -> Iterator[str]:
    yield f"""CREATE TABLE kernlet_threads (
        name {database.name_type} PRIMARY KEY, writer BIGINT NOT NULL, revision BIGINT NOT NULL,
        length INTEGER NOT NULL, updated DOUBLE PRECISION NOT NULL, turn TEXT NOT NULL)"""
    yield f"""CREATE TABLE kernlet_messages (
        thread {database.name_type} NOT NULL, position INTEGER NOT NULL, message TEXT NOT NULL,
        PRIMARY KEY (thread, position))"""


SCHEMA = Schema("threads", 1, _create)


class CallState(msgspec.Struct, omit_defaults=True):
    """How far a call that has no result has come."""

    waiting: bool = False
    decision: Decision | None = None
    started: bool = False


class Turn(msgspec.Struct):
    """A turn that has not ended. It keeps its instructions, so that any process can go on."""

    instructions: list[Message]
    calls: dict[str, CallState] = {}


_HEAD = ChatHistory().to_json().removesuffix("]}")


def encode_turn(turn: Turn | None) -> str:
    return _encoded(turn, "The instructions or a decision")


def encode_messages(messages: Iterable[Message]) -> list[str]:
    """Each is a saved history of one message, and so carries its own format's version."""
    return [f"{_HEAD}{_encoded(message, 'The message')}]}}" for message in messages]


def _encoded(value: Turn | Message | None, what: str) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except (TypeError, UnicodeEncodeError) as error:
        raise HistoryError(f"{what} cannot be written as JSON: {error}") from error


class _Entry(msgspec.Struct):
    version: int
    messages: tuple[msgspec.Raw]


def load(key: str) -> Steps[tuple[ChatHistory, Turn | None]]:
    """Results are logged as calls end, and the history puts them back in call order."""
    turns = yield "SELECT turn FROM kernlet_threads WHERE name = $1", key
    rows = yield "SELECT message FROM kernlet_messages WHERE thread = $1 ORDER BY position", key
    if not rows:
        return ChatHistory(), None
    try:
        entries = msgspec.json.decode(f"[{','.join([row[0] for row in rows])}]", type=list[_Entry])
        whole: dict[str, Any] = {
            "version": max(entry.version for entry in entries),
            "messages": [entry.messages[0] for entry in entries],
        }
        history = ChatHistory.from_json(msgspec.json.encode(whole))
        return history, msgspec.json.decode(turns[0][0], type=Turn | None)
    except msgspec.DecodeError as error:
        raise HistoryError(f"The thread '{key}' is damaged: {error}") from error
