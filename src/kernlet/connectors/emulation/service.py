"""The wrapper: first settle which calls to make, and if there are none, ask for the answer."""

from typing import Literal, get_args

from msgspec.structs import replace

from kernlet.connectors.base import Reporter
from kernlet.connectors.emulation import likelihood
from kernlet.connectors.emulation.guided import Guide, GuidedService
from kernlet.connectors.emulation.manual import Manual
from kernlet.connectors.emulation.transcript import has_calls, retell
from kernlet.contents import Emit, Message, Usage
from kernlet.errors import ConfigurationError
from kernlet.options import one_of
from kernlet.services import ChatRequest, ChatService, Reply

Method = Literal["auto", "manual", "likelihood"]


class EmulatedFunctionCalling:
    """Gives function calling to a chat service that has none.

    The service is sent only plain messages. The answer is a request of its own, so it streams
    and follows the caller's settings as it would with no functions.

    Args:
        method: `"manual"` puts a function manual in the prompt and reads calls as JSON.
            `"likelihood"` makes one call a turn by scoring the functions, and needs an engine
            such as `LocalChat`'s. `"auto"` takes that for a tiny model, and the manual otherwise.
    """

    def __init__(self, service: ChatService, *, method: Method = "auto") -> None:
        if not isinstance(service, ChatService):
            raise ConfigurationError(
                f"EmulatedFunctionCalling wraps a chat service, not a {type(service).__name__}."
            )
        one_of("method", method, get_args(Method))
        if method == "likelihood" and not isinstance(service, GuidedService):
            raise ConfigurationError(
                f"{service.model_id} cannot score texts, which the likelihood method needs. "
                "Use method='manual'."
            )
        self._service, self._method = service, method
        self.vendor = getattr(service, "vendor", None)
        self._report = Reporter(service.model_id)
        self._manual = Manual(service, self._report)

    @property
    def model_id(self) -> str:
        return self._service.model_id

    def __repr__(self) -> str:
        return f"EmulatedFunctionCalling({self._service!r})"

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        may_call = bool(request.tools) and request.tool_choice != "none"
        if not may_call and not has_calls(request.messages):
            return await self._service.complete(
                ChatRequest(request.messages, request.settings), emit
            )
        guide = await self._guide()
        usage = Usage()
        if may_call:
            deciding = likelihood.decide(guide, request) if guide else self._manual.decide(request)
            calls, usage = await deciding
            if calls:
                if (request.settings.choices or 1) > 1:
                    self._report("gives one choice in a reply that calls functions")
                return Reply(Message("assistant", tuple(calls)), usage=usage)
        reply = await likelihood.state_result(guide, request) if guide else None
        if reply is None:
            plain = ChatRequest(retell(request.messages), request.settings)
            reply = await self._service.complete(plain, emit)
        return replace(reply, usage=usage + reply.usage)

    async def _guide(self) -> Guide | None:
        if self._method == "manual" or not isinstance(self._service, GuidedService):
            return None
        guide = await self._service.guide()
        return guide if guide.tiny or self._method == "likelihood" else None
