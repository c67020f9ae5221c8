"""Personal tensors beside a group's shared weights. docs/personal.md has the file that users get.

During a run they travel in the group's weights file, as `personal/<participant>/<name>`. The values that a participant
has until it first trains are there as those of the participant `start`.
"""

from array import array
from collections.abc import Iterable, Mapping
from typing import TypeVar

from orchestrator.protocol.tensor_files import Stored, pack, prefixed, under, unpack

T = TypeVar("T")
PERSONAL = "personal/"
START = f"{PERSONAL}start/"
_NUMBERS, _STACKED_START = "participants", "start."  # in the file that users get


def key_of(participant: int, name: str) -> str:
    return f"{PERSONAL}{participant}/{name}"


def personal_part(tensors: Mapping[str, T]) -> dict[str, T]:
    return {key: each for key, each in tensors.items() if key.startswith(PERSONAL)}


def by_participant(tensors: Mapping[str, T]) -> dict[int, dict[str, T]]:
    found: dict[int, dict[str, T]] = {}
    for key, each in tensors.items():
        if key.startswith(PERSONAL) and not key.startswith(START):
            _, number, name = key.split("/", 2)
            found.setdefault(int(number), {})[name] = each
    return found


def keyed(participants: Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    """The reverse of `by_participant`."""
    return {key_of(number, name): each for number, own in participants.items() for name, each in own.items()}


class Handout:
    """A member gets the personal tensors of its own participants, and sees no others."""

    def __init__(self, personal: Mapping[str, Stored]) -> None:
        self._start, self._own = prefixed(START, under(START, personal)), by_participant(personal)

    def added_to(self, file: bytes, numbers: Iterable[int]) -> bytes:
        if not self._start:
            return file
        own = {number: self._own[number] for number in numbers if number in self._own}
        return joined(file or pack({}), self._start | keyed(own))


def split(file: bytes) -> tuple[bytes, dict[str, Stored]]:
    """The shared weights, whose notes then name what they lack, and the personal tensors."""
    tensors, notes = unpack(file) if file else ({}, {})
    personal = personal_part(tensors)
    if not personal:
        return file, {}
    shared = {name: each for name, each in tensors.items() if name not in personal}
    return pack(shared, notes | {"personal": sorted(under(START, personal))}), personal


def joined(shared: bytes, personal: Mapping[str, Stored]) -> bytes:
    tensors, notes = unpack(shared)
    return pack(tensors | dict(personal), notes)


def stacked(personal: Mapping[str, Stored]) -> bytes:
    """Each tensor gets a first axis with a row for each participant, so the header does not grow with their number."""
    start, own = under(START, personal), by_participant(personal)
    numbers = sorted(own)
    tensors = prefixed(_STACKED_START, start)
    tensors[_NUMBERS] = Stored("I64", [len(numbers)], memoryview(array("q", numbers).tobytes()))
    for name, first in start.items():
        content = b"".join(own[number].get(name, first).content for number in numbers)
        tensors[name] = Stored(first.dtype, [len(numbers), *first.shape], memoryview(content))
    return pack(tensors)


def unstacked(file: bytes) -> dict[str, Stored]:
    """Raises ValueError unless `stacked` could have written it."""
    tensors, _ = unpack(file)
    start = under(_STACKED_START, tensors)
    if not start or _NUMBERS not in tensors or tensors[_NUMBERS].dtype != "I64":
        raise ValueError("it holds no personal tensors")
    numbers = array("q", bytes(tensors[_NUMBERS].content))
    personal = prefixed(START, start)
    for name, first in start.items():
        if name not in tensors or tensors[name][:2] != (first.dtype, [len(numbers), *first.shape]):
            raise ValueError(f"it does not have {name} for each participant")
        size = len(first.content)
        for row, number in enumerate(numbers):
            personal[key_of(number, name)] = first._replace(content=tensors[name].content[row * size :][:size])
    return personal
