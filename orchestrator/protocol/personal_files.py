"""Participants' personal tensors, where there is no PyTorch. docs/personal.md describes the file.

Each tensor has a row for each participant, so a file's header does not grow with their number. During a run they
travel in the group's weights file, behind `PERSONAL`.
"""

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.protocol.tensor_files import Stored, pack, prefixed, under, unpack

PERSONAL = "personal/"
NUMBERS = "participants"
START = "start."  # before the names of the values that a participant has until it first trains


class _Row(NamedTuple):
    tensors: Mapping[str, Stored]
    place: int


@dataclass(frozen=True)
class PersonalTable:
    start: dict[str, Stored] = field(default_factory=dict)
    rows: dict[int, _Row] = field(default_factory=dict)  # by participant

    def __bool__(self) -> bool:
        return bool(self.start)

    @classmethod
    def read(cls, tensors: Mapping[str, Stored]) -> "PersonalTable":
        """Raises ValueError unless they are as `tensors` gives them."""
        if not tensors:
            return cls()
        start = under(START, tensors)
        if not start or NUMBERS not in tensors or tensors[NUMBERS].dtype != "I64":
            raise ValueError("it holds no personal tensors")
        numbers = array("q", bytes(tensors[NUMBERS].content))
        for name, first in start.items():
            if name not in tensors or tensors[name][:2] != (first.dtype, [len(numbers), *first.shape]):
                raise ValueError(f"it does not have {name} for each participant")
        return cls(start, {number: _Row(tensors, place) for place, number in enumerate(numbers)})

    def tensors(self) -> dict[str, Stored]:
        """A participant that was saved before a tensor became personal has the starting value of that one."""
        if not self:
            return {}
        numbers = sorted(self.rows)
        rows = [self.rows[number] for number in numbers]
        tensors = prefixed(START, self.start)
        tensors[NUMBERS] = Stored("I64", [len(numbers)], memoryview(array("q", numbers).tobytes()))
        for name, first in self.start.items():
            size = len(first.content)
            parts = (own[name].content[place * size :][:size] if name in own else first.content for own, place in rows)
            tensors[name] = Stored(first.dtype, [len(numbers), *first.shape], memoryview(b"".join(parts)))
        return tensors

    def of(self, numbers: Iterable[int]) -> "PersonalTable":
        return PersonalTable(self.start, {number: self.rows[number] for number in numbers if number in self.rows})

    def updated(self, numbers: range, newer: "PersonalTable") -> "PersonalTable":
        """`newer` takes the place of all that it has of these participants."""
        others = {number: row for number, row in self.rows.items() if number not in numbers}
        return PersonalTable(newer.start, others | newer.rows)


def split(file: bytes) -> tuple[bytes, PersonalTable]:
    """The shared weights, whose notes then name what they lack, and the personal tensors."""
    tensors, notes = unpack(file) if file else ({}, {})
    personal = PersonalTable.read(under(PERSONAL, tensors))
    if not personal:
        return file, personal
    shared = {name: each for name, each in tensors.items() if not name.startswith(PERSONAL)}
    return pack(shared, notes | {"personal": sorted(personal.start)}), personal


def joined(file: bytes, personal: PersonalTable) -> bytes:
    if not personal:
        return file
    tensors, notes = unpack(file) if file else ({}, {})
    return pack(tensors | prefixed(PERSONAL, personal.tensors()), notes)
