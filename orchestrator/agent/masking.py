"""Take secrets out of a process's output on the device, so that no reader of it has to know them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


class Mask:
    def __init__(self, stand_ins: Mapping[str, str], kept_whole: Iterable[str] = ()) -> None:
        """Each key is replaced by its value. `feed` does not cut the texts in `kept_whole` either."""
        longest_first = sorted(stand_ins, key=len, reverse=True)
        self._stand_ins = {text.encode(errors="surrogateescape"): stand_ins[text].encode() for text in longest_first}
        lines = {line.strip().encode(errors="surrogateescape") for text in kept_whole for line in text.splitlines()}
        self._uncut = [*filter(None, lines), *self._stand_ins]  # secrets come last, so that they decide the cut
        self._held = b""

    def apply(self, output: bytes) -> bytes:
        for secret, stand_in in self._stand_ins.items():
            output = output.replace(secret, stand_in)
        return output

    def feed(self, output: bytes) -> bytes:
        """For output that comes in pieces. An end that may be the start of a secret waits for the next piece.

        No secret has a line break, so nothing waits after one.
        """
        output = self._held + output
        longest = max(map(len, self._uncut), default=0)
        cut = max(output.rfind(b"\n") + 1, len(output) - longest)
        for secret in self._uncut:
            across_cut = output.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            if across_cut >= 0:
                cut = across_cut
        self._held = output[cut:]
        return self.apply(output[:cut])

    def flush(self) -> bytes:
        """What is still waiting."""
        held, self._held = self._held, b""
        return self.apply(held)
