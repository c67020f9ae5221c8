"""Match a file's columns to those that its models have had from other files."""

from dataclasses import dataclass, replace

from orchestrator.datasets.columns import (
    Header,
    Headers,
    choose_columns,
    choose_features,
    choose_labels,
    kept_columns,
)
from orchestrator.datasets.names import NameIndex, is_hidden, name_key
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import IGNORED, Choice, Reading
from orchestrator.wording import count, some


@dataclass(frozen=True)
class Columns:
    """What a model has had from one file."""

    origin: str  # the file, as messages name it
    features: tuple[str, ...]  # none if they have no names
    labels: tuple[str, ...]  # blank if they have none
    titles: tuple[str, ...] = ()  # what `label_columns` calls the labels
    unused: tuple[str, ...] = ()
    headers: Headers | None = None  # a weights file has neither this nor a choice
    choice: Choice | None = None

    @property
    def names_labels(self) -> bool:
        return any(self.labels)


@dataclass(frozen=True)
class Match:
    reading: Reading
    columns: Columns
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Matcher:
    """Its methods raise DataError."""

    origin: str
    headers: Headers
    reading: Reading
    titles: tuple[str, ...]
    guide: Columns | None  # the file that the reading's keys were written for, unless that is this one

    def match(self, histories: list[list[Columns]], is_inherited: bool) -> Match:
        """A history has the files that one set of weights has had so far, whose columns are in step."""
        binding = [history for history in histories if any(each.features for each in history)]
        (choice, model), *others = map(self._choose, binding or histories[:1] or [[]])
        for other, other_model in others:
            if model and other_model and self.headers.table.names and other.features != choice.features:
                cause = f"its workers have had different columns, from {model.origin} and from {other_model.origin}"
                raise DataError(self.headers.table.line, cause, "give each a phase with `data` of its own")
        columns = self._columns(choice, model)
        return Match(self._reading_for(choice, is_inherited), columns, self._notes(columns, model))

    def _choose(self, history: list[Columns]) -> tuple[Choice, Columns | None]:
        """The choice, and the earlier file that it follows."""
        guide = self.guide
        earlier = sorted(history, key=lambda each: each is not guide)
        named = [each for each in earlier if each.features]
        if guide and guide.choice and self._is_laid_out_like(guide) and (guide in history or not named):
            return guide.choice, guide
        if not self.headers.table.names:
            return self._by_position(earlier)
        if self.reading.columns and not guide:
            return self._as_listed(earlier)
        among = self._candidates()
        # Weights that have had no names yet follow the guide where they can, and are free where they cannot.
        for model in named or ([guide] if guide and guide.features else []):
            if features := _find_all(model.features, self.headers.table, among):
                return Choice(features, self._labels_beside(features, model)), model
        if named:
            raise self._lacking(named[0], among)
        return self._by_position(earlier)

    def _is_laid_out_like(self, guide: Columns) -> bool:
        """Whether the guide's columns are in the same places here, as far as anything shows."""
        own, other = self.headers, guide.headers
        if not other or own.fixed_labels != other.fixed_labels or bool(own.labels_file) != bool(other.labels_file):
            return False
        return _is_alike(own.table, other.table) and _is_alike(own.of_labels, other.of_labels)

    def _by_position(self, earlier: list[Columns]) -> tuple[Choice, Columns | None]:
        known = [*earlier, self.guide] if self.guide else earlier
        model = known[0] if known else None
        if plain := self._without_unused():
            return plain, model
        labels = self._labels(known)
        return Choice(choose_features(self.headers, self.reading, labels), labels), model

    def _without_unused(self) -> Choice | None:
        """A file without names may have only the columns that the guide uses, if their order leaves no doubt."""
        headers, first = self.headers, self.guide.choice if self.guide else None
        if not first or headers.table.names or headers.labels_file:
            return None
        used = [*first.features, *first.labels]
        if headers.table.width != len(used) or headers.fixed_labels not in (None, len(first.labels)):
            return None
        if used != sorted(used) and headers.fixed_labels is None:
            return None
        return Choice(tuple(range(len(first.features))), tuple(range(len(first.features), len(used))))

    def _as_listed(self, earlier: list[Columns]) -> tuple[Choice, Columns | None]:
        """`columns` says which they are. Under other names than before, it also says their order."""
        choice, model = self._by_position(earlier)
        for each in earlier:
            if features := _rearranged(choice.features, self.headers.table, each.features):
                return replace(choice, features=features), each
        return choice, model

    @property
    def _says_labels(self) -> bool:
        has_keys = bool(self.reading.named) or self.reading.trailing is not None
        return self.headers.fixed_labels is not None or (has_keys and not self.guide)

    def _candidates(self) -> list[int]:
        """The columns that may be features."""
        headers, reading = self.headers, self.reading
        columns = range(headers.table.width) if self.guide else kept_columns(headers, reading)
        labels = set(choose_labels(headers, reading) if self._says_labels and not headers.labels_file else ())
        return [column for column in columns if column not in labels]

    def _labels(self, known: list[Columns]) -> tuple[int, ...]:
        if not self._says_labels and (found := self._labels_by_name(known)):
            return found
        labels, header = choose_labels(self.headers, self.reading), self.headers.of_labels
        if not header.names and self.titles and not self.guide:
            header = Header(header.width, _placed(self.titles, labels, header.width))
        for each in known:
            if found := _rearranged(labels, header, each.labels) or _rearranged(labels, header, each.titles):
                return found
        return labels

    def _labels_by_name(self, known: list[Columns]) -> tuple[int, ...] | None:
        header = self.headers.of_labels
        for each in known:
            if found := _find_all(each.labels if each.names_labels else each.titles, header):
                return found
        return None

    def _labels_beside(self, features: tuple[int, ...], model: Columns) -> tuple[int, ...]:
        """The labels of a file whose features were found by name."""
        header, known = self.headers.of_labels, [model, self.guide] if self.guide else [model]
        if self._says_labels or (self.headers.labels_file and not (header.names and model.names_labels)):
            return self._labels(known)
        found = self._labels_by_name(known)
        if found and (self.headers.labels_file or not set(found) & set(features)):
            return found
        if not self.headers.labels_file:
            unused, taken = set(map(name_key, model.unused)), set(features)
            spare = [x for x in self._candidates() if x not in taken and name_key(header.names[x]) not in unused]
            is_last = len(spare) == 1 and spare[0] > max(features)
            if self.reading.meaning == IGNORED or (self.reading.may_lack_labels and not spare):
                return tuple(spare) if is_last else ()
            if is_last and not model.names_labels:
                return tuple(spare)
        file = self.reading.labels_file
        fix = "say which it is with `label`, beside this file's `path`"
        if not model.names_labels:
            raise DataError(header.line, "nothing says which column is the label", fix, file)
        cause = f"it has no single column for {_absent(model.labels, header, 'label')} of {model.origin}"
        raise DataError(header.line, cause, f"give it that name, or {fix}", file)

    def _lacking(self, model: Columns, among: list[int]) -> DataError:
        header = self.headers.table
        everywhere, allowed = NameIndex(header.names, range(header.width)), NameIndex(header.names, among)
        if not all(map(everywhere.find, model.features)):
            cause = f"it has no column for {_absent(model.features, header, 'feature')} of {model.origin}"
            if names := [name for name in header.names if name and not is_hidden(name)]:
                cause += f"; this header has {some(names)}"
            fix = "give the columns the same names, or list this file's features, in the same order, in `columns`"
        elif excluded := _not_in(allowed, model.features):
            cause = f"the feature {some(excluded)} of {model.origin} is a label here, or ignored"
            fix = "remove this file's `label`, `label_columns` and `ignore`: its columns are found by name"
        else:
            cause = f"it cannot be matched to {model.origin}, since several columns have one name"
            fix = "give each column a name of its own, or put them in the same order"
        return DataError(header.line, cause, fix)

    def _reading_for(self, choice: Choice, is_inherited: bool) -> Reading:
        """The plainest that gives this choice, so that a file's name depends on others only where its matrix does."""
        bare = replace(self.reading, columns=(), ignore=())
        if not bare.pad and bare.trailing != 0:  # those two need the keys to find the labels at all
            bare = replace(bare, named=(), trailing=None)
        for reading in (bare, self.reading) if is_inherited else (self.reading,):
            try:
                if choose_columns(self.headers, reading) == choice:
                    return reading
            except DataError:
                continue
        return replace(bare, choice=choice)

    def _columns(self, choice: Choice, model: Columns | None) -> Columns:
        table, of_labels = self.headers.table, self.headers.of_labels
        features = tuple(table.names[column] for column in choice.features) if table.names else ()
        labels = tuple(of_labels.names[column] if of_labels.names else "" for column in choice.labels)
        used = {*choice.features, *(() if self.headers.labels_file else choice.labels)}
        unused = tuple(name for column, name in enumerate(table.names) if column not in used)
        titles = self._titles(choice.labels, labels, model)
        return Columns(self.origin, features, labels, titles, unused, self.headers, choice)

    def _titles(self, columns: tuple[int, ...], names: tuple[str, ...], model: Columns | None) -> tuple[str, ...]:
        """What these label columns are called, if not what their header says."""
        keys, given = [name_key(name) for name in names], {name_key(title): title for title in self.titles}
        if self.titles and sorted(keys) == sorted(given):
            return tuple(given[key] for key in keys)
        if model and model.titles and model.names_labels and keys == list(map(name_key, model.labels)):
            return model.titles
        if len(self.titles) == len(columns) and self.guide:
            return self.guide.titles or self.titles
        if len(self.titles) == len(columns):
            places = dict(zip(sorted(columns), self.titles, strict=True))
            return tuple(places[column] for column in columns)
        if not model or len(model.labels) != len(names) or len(names) < 2 or any(names) == model.names_labels:
            return ()
        # Only one of the two files names its one-hot columns, so they are the same classes by position.
        numbers = tuple(str(index) for index in range(len(names)))
        if sorted(keys) == sorted(map(name_key, numbers)):
            return ()
        return model.titles or (model.labels if model.names_labels else numbers)

    def _notes(self, columns: Columns, model: Columns | None) -> tuple[str, ...]:
        if not model:
            return ()
        if bool(columns.features) != bool(model.features):
            nameless = "it" if model.features else model.origin
            return (f"{nameless} has no column names, so the columns are matched to {model.origin} by position",)
        if not columns.features or (self.reading.columns and not self.guide):
            return ()
        expected = set(map(name_key, (*model.unused, *model.labels)))
        if not self.guide:
            kept = set(kept_columns(self.headers, self.reading))
            expected |= {name_key(name) for x, name in enumerate(self.headers.table.names) if x not in kept}
        unused, names = set(columns.unused), self.headers.table.names
        extra = [_shown(name, x) for x, name in enumerate(names) if name in unused and name_key(name) not in expected]
        if not extra:
            return ()
        left_out = f"{count(len(extra), 'column')} that {model.origin} does not use"
        return (f"it is read without {left_out}: {some(extra)}",)


def _is_alike(own: Header, other: Header) -> bool:
    return own.width == other.width and (not own.names or own.names == other.names)


def _find_all(names: tuple[str, ...], header: Header, among: list[int] | None = None) -> tuple[int, ...] | None:
    """A column for each name, or None."""
    if not names or not header.names:
        return None
    among = list(range(header.width)) if among is None else among
    index = NameIndex(header.names, among)
    matches = [index.find(name) for name in names]
    if all(len(each) == 1 for each in matches) and len({each[0] for each in matches}) == len(names):
        return tuple(each[0] for each in matches)
    # Columns that share a name can be told apart only while all keep their order.
    alike = sorted({column for each in matches for column in each})
    is_in_order = [name_key(header.names[column]) for column in alike] == [name_key(name) for name in names]
    return tuple(alike) if is_in_order else None


def _rearranged(columns: tuple[int, ...], header: Header, names: tuple[str, ...]) -> tuple[int, ...] | None:
    """The columns in the order of the names, if they have just those names."""
    return _find_all(names, header, list(columns)) if len(names) == len(columns) and any(names) else None


def _placed(titles: tuple[str, ...], columns: tuple[int, ...], width: int) -> tuple[str, ...]:
    places = dict(zip(columns, titles, strict=False))
    return tuple(places.get(column, "") for column in range(width))


def _absent(names: tuple[str, ...], header: Header, noun: str) -> str:
    index = NameIndex(header.names, range(header.width))
    absent = _not_in(index, names) or [_shown(name, place) for place, name in enumerate(names)]
    return f"the {noun}{'s' if len(absent) > 1 else ''} {some(absent)}"


def _not_in(index: NameIndex, names: tuple[str, ...]) -> list[str]:
    return [_shown(name, place) for place, name in enumerate(names) if not index.find(name)]


def _shown(name: str, place: int) -> str:
    return f"number {place + 1}" if is_hidden(name) else f"'{name[:40]}'"
