"""Mistakes and notes in fixed words. Those that the readers write may quote the file, so they stay on the device."""

import errno
import os
from dataclasses import dataclass

from orchestrator.datasets.problem import DataError, Kind, Note

_CELL_FIX = "correct the cell or delete the row, or name the column in `label` or `ignore`"
_UNSAID = "it cannot be read as the spec says", "correct the file, or the spec's `data`"
_FIXES_BY_ERRNO = {
    errno.ENOENT: "put it on that device, or correct its path in the spec",
    errno.EACCES: "let the device's login read it",
}
_MISTAKES: dict[str, tuple[str, str]] = {
    Kind.UNREADABLE: ("it cannot be read or converted", "check the source's `file`, and the device's free space"),
    Kind.DAMAGED: ("the file is damaged", "save or copy it again"),
    Kind.ENCODING: ("the file is not UTF-8 text", "save it as CSV in UTF-8"),
    Kind.NO_ROWS: ("no sample was found", "put one on each row, with its cells apart"),
    Kind.FIRST_ROW: (
        "this row could be a header or a sample",
        "correct a sample; for a header, start its names with letters or use one of them in `label`",
    ),
    Kind.ROW_INDEX: ("the first column has no name and only numbers the rows", "leave it out with `ignore: [0]`"),
    Kind.RAGGED: ("this row is too long or too short", "complete or delete the row, or check `pad`"),
    Kind.CELL: ("the cell is empty, or not plainly a number that a 32-bit float holds", _CELL_FIX),
    Kind.LABEL: ("the label is missing, is no class, or does not go with the others", _CELL_FIX),
    Kind.ONE_HOT: ("the label columns are not one-hot here", "make one of them 1, and the others 0"),
    Kind.LABEL_COUNT: ("there are not as many labels as rows", "give one for each, in order"),
    Kind.PICTURE: ("a file is no whole JPEG or PNG picture in a class's folder", "move, replace or remove it"),
    Kind.PICTURE_SIZE: ("the pictures are not of one size", "set `image`, as in 32x32, to have all resized"),
}
_NOTES: dict[str, str] = {
    Kind.TITLE: "its first lines are taken for a title",
    Kind.EMPTY_FOLDER: "a folder has no picture, so it is no class",
    Kind.RECONVERTED: "its converted copy had changed, so it was converted again. If that recurs, check the disk",
}


@dataclass(frozen=True)
class Mistake:
    """It has no field for words of the file."""

    kind: str
    line: int
    column: int | None
    is_in_labels: bool
    errno: int | None = None

    @classmethod
    def of(cls, error: DataError | OSError, labels_file: str | None) -> "Mistake":
        if isinstance(error, OSError):
            return cls(Kind.UNREADABLE, 1, None, bool(labels_file) and error.filename == labels_file, error.errno)
        column = int(error.column) if error.column else None
        return cls(Kind(error.kind), int(error.line), column, bool(labels_file) and error.file == labels_file)

    def as_error(self, labels_file: str | None, log: str) -> DataError:
        cause, fix = _MISTAKES.get(self.kind, _UNSAID)
        if self.errno:
            cause += f": {os.strerror(self.errno)}"
            fix = _FIXES_BY_ERRNO.get(self.errno, fix)
        file = labels_file if self.is_in_labels else None
        return DataError(self.line, cause, f"{fix}. The details stay on the device, in {log}", file, column=self.column)


def disclose_note(note: Note, log: str) -> Note:
    return Note(_NOTES.get(note.kind, f"there is a note on it, which stays on the device, in {log}"))
