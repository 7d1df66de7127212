"""Reads a stream of server-sent events as it passes by, and keeps the operator's key out of it."""

import json
from contextlib import suppress
from typing import NamedTuple

from app.adapters.llm.provider import MASK, Provider, masked
from app.entry.gateway.protocols.base import Completion

# Text is held back once it ends in this much of a key. Less would hold back every "s".
TELLING_CHARS = 4


class _Line(NamedTuple):
    raw: bytes
    # What the model wrote in it.
    text: str = ""

    def saying(self, text: str) -> "_Line":
        def replaced(fields: dict[str, object]) -> dict[str, object]:
            return {name: text if value == self.text else value for name, value in fields.items()}

        with suppress(ValueError):
            event = json.loads(self.raw.removeprefix(b"data:"), object_hook=replaced)
            return _Line(f"data: {json.dumps(event)}\n".encode(), text)
        return self


class EventStream:
    """A key may be split between two chunks, or between two events. So whole lines go on."""

    def __init__(self, completion: Completion, provider: Provider) -> None:
        self._completion = completion
        self._secrets, self._in_errors = provider.secrets(is_error=False), provider.secrets()
        self._longest = max(map(len, self._secrets), default=0)
        self._unfinished: list[bytes] = []
        # The `data` lines of the event that is being read.
        self._data: list[str] = []
        self._held: list[_Line] = []
        # The end of what the model has written.
        self._tail = ""

    def feed(self, chunk: bytes) -> bytes:
        """What may go to the caller now."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not end:
            self._unfinished.append(chunk)
            return b""
        lines, self._unfinished = b"".join([*self._unfinished, chunk[:end]]), [chunk[end:]]
        return b"".join(map(self._take, masked(lines, self._secrets).splitlines(keepends=True)))

    def close(self) -> bytes:
        """The rest. Some servers leave out the line break behind their last event."""
        last = self._take(masked(b"".join(self._unfinished), self._secrets))
        return last + self._release()

    def _take(self, raw: bytes) -> bytes:
        completion, known = self._completion, len(self._completion.pieces)
        if raw.startswith(b"data:"):
            self._data.append(raw[len(b"data:") :].decode(errors="replace").strip())
            completion.read_event(self._data[-1])
        elif raw.isspace():
            if len(self._data) > 1:
                completion.read_event("\n".join(self._data))
            self._data.clear()
        text = "".join(completion.pieces[known:])
        self._held.append(
            _Line(masked(raw, self._in_errors) if completion.has_error else raw, text)
        )
        if text and self._secrets:
            self._tail = self._tail[-self._longest :] + text
            self._mask_split_keys()
        return b"" if self._may_be_in_key() else self._release()

    def _may_be_in_key(self) -> bool:
        return not self._completion.is_finished and any(
            key.startswith(self._tail[at:])
            for key in self._secrets
            if (at := self._tail.rfind(key[:TELLING_CHARS])) >= 0
        )

    def _mask_split_keys(self) -> None:
        """The first of the held pieces gets the text of them all, without the key."""
        for key in (key for key in self._secrets if key in self._tail):
            written = [at for at, line in enumerate(self._held) if line.text]
            text = "".join(line.text for line in self._held)
            # Its first few characters may have gone out.
            for sent in range(TELLING_CHARS):
                text = text.replace(key[sent:], MASK)
            for at in written:
                self._held[at] = self._held[at].saying(text if at == written[0] else "")
            self._tail = text

    def _release(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(line.raw for line in held)
