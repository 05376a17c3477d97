"""Server-sent events, from bytes that may be cut anywhere."""


class EventDecoder:
    """Gives the data of each event. No provider says anything in other fields that we need."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: bytes | bytearray | None = None
        self._after_return = False
        self._first_line = True

    def feed(self, piece: bytes) -> list[bytes]:
        if self._after_return:
            piece = piece.removeprefix(b"\n")
        self._after_return = piece.endswith(b"\r")
        lines = piece.splitlines()  # on bytes, only CR and LF end a line
        unfinished = lines.pop() if lines and piece[-1] not in b"\r\n" else None
        if lines and (self._line or self._first_line):
            lines[0] = b"".join([*self._line, lines[0]]).removeprefix(b"\xef\xbb\xbf")
            self._line, self._first_line = [], False
        if unfinished:
            self._line.append(unfinished)

        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not line:
                if data:
                    events.append(bytes(data) if type(data) is bytearray else data)  # type: ignore[arg-type]
                data = None
            elif line.startswith(b"data:"):
                value = line[6:] if line[5:6] == b" " else line[5:]
                if data is None:
                    data = value
                else:  # a bytearray grows in place, so many lines cost no more than one long one
                    data = data if type(data) is bytearray else bytearray(data)
                    data += b"\n" + value
        self._data = data
        return events

    def finish(self) -> list[bytes]:
        """The last event, from a server that left out the blank line after it."""
        return self.feed(b"\n\n\n")
