"""What the text of a cell stands for."""

import re
import unicodedata

MAX_CLASSES = 100_000
LARGEST = 3.4028234663852886e38  # in float32
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_MISSING = {"", "nan", "na", "n/a", "null", "none", "inf", "-inf", "?", "-"}


class CellError(ValueError):
    """A converter raises it where the usual advice would not help."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def number(cell: str) -> float:
    if not is_number(cell):
        raise ValueError(f"'{cell[:40]}' is not a number" if cell else "the cell is empty")
    value = float(cell.replace(",", "."))
    if abs(value) > LARGEST:
        raise ValueError(f"'{cell}' is too large for a 32-bit float")
    return value


def skip(cell: str) -> float:
    """The converter for a column that is not used."""
    return 0


def class_name(text: str) -> str:
    """One spelling for all the ways to write it."""
    name = unicodedata.normalize("NFKC", text).strip()
    if is_number(name) and (value := float(name.replace(",", "."))).is_integer():
        return str(int(value))
    return name


def in_class_order(names: set[str]) -> tuple[str, ...]:
    """Numbers by their value, and then words."""
    numbers = sorted(filter(is_number, names), key=lambda name: float(name.replace(",", ".")))
    words = sorted(name for name in names if not is_number(name))
    return (*numbers, *words)


class Classes:
    """Numbers the classes of a label column as it meets them."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._spellings: dict[str, int] = {}
        self._folded: dict[str, str] = {}

    def __call__(self, cell: str) -> float:
        if cell not in self._spellings:
            name = class_name(cell)
            if is_missing(name) and name.casefold() not in ("none", "-"):
                raise ValueError("the label is missing")
            if is_number(name) and not number(name).is_integer():
                raise ValueError(f"the label {name} is not a whole number or a class name, as a classifier needs")
            self._check(name)
            self._spellings[cell] = self.numbers.setdefault(name, len(self.numbers))
        return self._spellings[cell]

    def _check(self, name: str) -> None:
        if re.search(r"[\x00-\x1f]", name):
            raise ValueError(f"the label {name[:40]!r} has a control character")
        first = next(iter(self.numbers), name)
        if is_number(first) != is_number(name):
            raise ValueError(f"the label '{name[:40]}' and the label '{first[:40]}' are not both numbers or both names")
        # Single letters are classes in their own right, as in handwriting.
        if len(name) > 1 and (other := self._folded.setdefault(name.casefold(), name)) != name:
            raise ValueError(f"the labels '{name[:40]}' and '{other[:40]}' differ only in case, so may be one class")
        if len(self.numbers) >= MAX_CLASSES:
            raise ValueError(f"there are over {MAX_CLASSES:,} different labels, so this is not a column of classes")
