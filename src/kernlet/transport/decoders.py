"""What the transport needs of a format in order to read a reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec

from kernlet.contents import Chunk
from kernlet.transport import failures

T_co = TypeVar("T_co", covariant=True)


class Decoder(ABC, Generic[T_co]):
    """Reads one reply, whole or as events. It does no I/O."""

    done = False
    """Whether the stream's last event has come."""

    @abstractmethod
    def read_body(self, body: bytes) -> None: ...

    @abstractmethod
    def read_event(self, data: bytes) -> None: ...

    @abstractmethod
    def take_chunks(self) -> list[Chunk]:
        """What has been read since the last time. It is asked once more after `finish`."""

    @abstractmethod
    def finish(self) -> T_co: ...

    def read_error(self, fields: dict[str, Any]) -> bool:
        """Returns true if the server's error is really the end of the model's reply."""
        return False


class WholeDecoder(Decoder[T_co]):
    """For a reply that is never streamed. `read` is given its JSON."""

    def __init__(self, read: Callable[[Any], T_co]) -> None:
        self._read = read
        self._values: list[T_co] = []

    def read_body(self, body: bytes) -> None:
        payload = msgspec.json.decode(body)
        if payload.get("error"):
            raise failures.Failure(payload)
        self._values.append(self._read(payload))

    def read_event(self, data: bytes) -> None:
        raise ValueError("it is a stream")

    def take_chunks(self) -> list[Chunk]:
        return []

    def finish(self) -> T_co:
        if not self._values:
            raise failures.CutShort
        return self._values[0]
