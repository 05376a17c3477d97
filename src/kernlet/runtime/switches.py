"""What a test has forbidden. It is one for the process, so that it holds on every thread."""

from kernlet.errors import RunStopped


class RequestForbidden(RunStopped):
    """A connector was about to send a request while real ones are forbidden."""


bans: list[object] = []


def check_request(target: str) -> None:
    if bans:
        raise RequestForbidden(
            f"A request to {target} was stopped, because real requests are forbidden. "
            "Use a ScriptedChat or a RecordedChat."
        )
