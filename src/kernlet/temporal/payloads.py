"""What clients, the workflow and activities send one another. Temporal stores it, as JSON."""

from typing import Any, Literal, TypeVar

import msgspec
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from kernlet import Budget, CallResult, FunctionCall, Message, Usage
from kernlet.connectors.http import encode
from kernlet.contents import FinishReason
from kernlet.services import Reply, Tool
from kernlet.temporal.errors import Fault, LimitReached
from kernlet.temporal.values import Value

T = TypeVar("T")

FORMAT_VERSION = 1
WORKFLOW = "kernlet.run"
MAX_PAYLOAD_BYTES = 1_900_000  # Temporal refuses 2 MiB

Json = dict[str, Any]


class _Data(msgspec.Struct, omit_defaults=True, kw_only=True):
    pass


class Plan(_Data):
    template: str
    functions: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    allow_loops: bool = True


class Job(_Data, kw_only=True):
    """The workflow's input. `output` is the JSON Schema of `output_class`, if that has a name."""

    version: int
    kind: Literal["chat", "invoke", "run", "plan"]
    messages: list[Message] = []
    functions: tuple[str, ...] = ()
    plan: Plan | None = None
    arguments: dict[str, Value] = {}
    settings: Json = {}
    context: Value
    output: Json | None = None
    output_class: str = ""


class Verdict(_Data):
    """A `Decision`, and in an update the id of the call that it settles."""

    approved: bool
    reason: str = ""
    arguments: dict[str, Value] | None = None
    id: str = ""


class Ended(_Data):
    """A `CallResult`. The value is left out if it is too large, or has no JSON form."""

    call: FunctionCall
    text: str
    value: Value | None = None
    fault: Fault | None = None

    def result(self) -> CallResult:
        value = self.value and self.value.read()
        return CallResult(self.call, self.text, value, self.fault.error() if self.fault else None)


class Task(_Data, kw_only=True):
    """An activity's input. `budget` is what the run has left."""

    context: Value
    budget: Budget
    round: int = 0
    settings: Json = {}
    # A request.
    service: str = ""
    messages: list[Message] | None = None
    tools: list[Tool] = []
    tool_choice: Literal["auto", "required", "none"] = "auto"
    # A model's call, or a step.
    function: str | None = None
    call: FunctionCall | None = None
    arguments: dict[str, Value] = {}
    verdict: Verdict | None = None


class Done(_Data):
    """An activity's result. `waiting` is a call that needs approval."""

    usage: Usage = Usage()
    rounds: int = 0
    calls: int = 0
    fault: Fault | None = None
    reply: Reply | None = None
    ended: Ended | None = None
    stop: bool = False
    value: Value | None = None
    waiting: FunctionCall | None = None


class Outcome(_Data):
    """The workflow's result, or with `fault`, the details of its failure."""

    fault: Fault | None = None
    value: Value | None = None
    usage: Usage = Usage()
    finish_reason: FinishReason | None = None
    messages: list[Message] | None = None
    calls: list[FunctionCall] = []
    call_results: list[Ended] = []
    choices: list[Message] = []
    variables: dict[str, Value] = {}
    metadata: Json = {}


class Event(_Data):
    """Something that a watcher is shown."""

    round: int = 0
    text: str = ""
    call: FunctionCall | None = None
    ended: Ended | None = None


class Page(_Data):
    events: list[Event]
    last: bool


def dump(data: Any, what: str = "") -> RawValue:
    """Temporal's own JSON converter would sort keys, and so change schemas and arguments."""
    body = encode(data)
    if len(body) > MAX_PAYLOAD_BYTES:
        raise LimitReached(
            f"{what or 'A payload'} takes {len(body):,} bytes, and Temporal allows "
            f"{MAX_PAYLOAD_BYTES:,}. Shorten it, or keep large data elsewhere and pass its address."
        )
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=body))


def load(raw: RawValue, kind: type[T]) -> T:
    return msgspec.json.decode(raw.payload.data, type=kind)
