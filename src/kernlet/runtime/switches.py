"""What the code around a connector can switch off in it."""

from contextvars import ContextVar

from kernlet.errors import RunStopped


class RequestForbidden(RunStopped):
    """A connector was about to send a request while real ones are forbidden."""


caller_retries = ContextVar("kernlet_caller_retries", default=False)
"""Set by a caller that retries requests itself, so that they are not retried twice over."""

bans: list[object] = []
"""One list for the process, so that a ban holds on every thread."""


def check_request(target: str) -> None:
    if bans:
        raise RequestForbidden(
            f"A request to {target} was stopped, because real requests are forbidden. "
            "Use a ScriptedChat or a RecordedChat."
        )
