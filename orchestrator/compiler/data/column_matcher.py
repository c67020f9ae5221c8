"""Match a file's columns to those that its models have had from other files.

Two other files matter. The *reference* is the file that the reading's keys were written for, when this one inherits
them. The *followed* file is whichever earlier one these columns end up matched to.
"""

from dataclasses import dataclass, replace

from orchestrator.compiler.data.columns import Columns, find_columns, reorder_columns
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
class Match:
    reading: Reading
    columns: Columns
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ColumnMatcher:
    """Its methods raise DataError."""

    origin: str
    headers: Headers
    reading: Reading
    aliases: tuple[str, ...]  # what the spec's `label_columns` calls the labels
    reference: Columns | None

    def match(self, histories: list[list[Columns]], is_inherited: bool) -> Match:
        """Each history lists the files that one set of weights has had so far. All must lead to the same features."""
        binding = [history for history in histories if any(each.features for each in history)]
        if not binding:
            binding = [histories[0] if histories else []]
        choices = [self._choose(history) for history in binding]
        choice, followed = choices[0]
        for other_choice, other in choices[1:]:
            if followed and other and self.headers.table.names and other_choice.features != choice.features:
                cause = f"its workers have had different columns, from {followed.origin} and from {other.origin}"
                raise DataError(self.headers.table.line, cause, "give each a phase with `data` of its own")
        columns = self._columns(choice, followed)
        return Match(self._reading_for(choice, is_inherited), columns, self._notes(columns, followed))

    def _choose(self, history: list[Columns]) -> tuple[Choice, Columns | None]:
        """The choice, and the earlier file that it follows."""
        reference = self.reference
        earlier = sorted(history, key=lambda each: each is not reference)  # The reference goes first.
        named = [each for each in earlier if each.features]
        if reference and reference.choice and self._is_laid_out_like(reference) and (reference in history or not named):
            return reference.choice, reference
        if not self.headers.table.names:
            return self._by_position(earlier)
        if self.reading.columns and not reference:
            return self._as_listed(earlier)
        among = self._candidates()
        # Weights that have had no names yet follow the reference where they can, and are free where they cannot.
        to_follow = named
        if not named and reference and reference.features:
            to_follow = [reference]
        for followed in to_follow:
            if features := find_columns(followed.features, self.headers.table, among):
                return Choice(features, self._labels_beside(features, followed)), followed
        if named:
            raise self._missing_features_error(named[0], among)
        return self._by_position(earlier)

    def _is_laid_out_like(self, reference: Columns) -> bool:
        """Whether the reference's columns are in the same places here, as far as anything shows."""
        own = self.headers
        other = reference.headers
        if not other or own.fixed_labels != other.fixed_labels or bool(own.labels_file) != bool(other.labels_file):
            return False
        return _is_alike(own.table, other.table) and _is_alike(own.of_labels, other.of_labels)

    def _by_position(self, earlier: list[Columns]) -> tuple[Choice, Columns | None]:
        known = [*earlier, self.reference] if self.reference else earlier
        followed = known[0] if known else None
        if choice := self._without_unused():
            return choice, followed
        labels = self._labels(known)
        return Choice(choose_features(self.headers, self.reading, labels), labels), followed

    def _without_unused(self) -> Choice | None:
        """A file without names may have only the columns that the reference uses, if their order leaves no doubt."""
        headers = self.headers
        original = self.reference.choice if self.reference else None
        if not original or headers.table.names or headers.labels_file:
            return None
        used = [*original.features, *original.labels]
        if headers.table.width != len(used) or headers.fixed_labels not in (None, len(original.labels)):
            return None
        if used != sorted(used) and headers.fixed_labels is None:
            return None
        feature_count = len(original.features)
        return Choice(tuple(range(feature_count)), tuple(range(feature_count, len(used))))

    def _as_listed(self, earlier: list[Columns]) -> tuple[Choice, Columns | None]:
        """The spec's `columns` are the features: in an earlier file's order if it had these names, else as listed."""
        choice, followed = self._by_position(earlier)
        for each in earlier:
            if features := reorder_columns(choice.features, self.headers.table, each.features):
                return replace(choice, features=features), each
        return choice, followed

    @property
    def _has_explicit_labels(self) -> bool:
        """Whether the file's format, or keys that were written for this very file, say where the labels are."""
        has_keys = bool(self.reading.named) or self.reading.trailing is not None
        return self.headers.fixed_labels is not None or (has_keys and not self.reference)

    def _candidates(self) -> list[int]:
        """The columns that may be features."""
        headers = self.headers
        columns = range(headers.table.width) if self.reference else kept_columns(headers, self.reading)
        labels: set[int] = set()
        if self._has_explicit_labels and not headers.labels_file:
            labels = set(choose_labels(headers, self.reading))
        return [column for column in columns if column not in labels]

    def _labels(self, known: list[Columns]) -> tuple[int, ...]:
        if not self._has_explicit_labels and (found := self._labels_by_name(known)):
            return found
        labels = choose_labels(self.headers, self.reading)
        header = self.headers.of_labels
        if not header.names and self.aliases and not self.reference:
            header = Header(header.width, _placed(self.aliases, labels, header.width))
        for each in known:
            if found := reorder_columns(labels, header, each.labels) or reorder_columns(labels, header, each.aliases):
                return found
        return labels

    def _labels_by_name(self, known: list[Columns]) -> tuple[int, ...] | None:
        header = self.headers.of_labels
        for each in known:
            if found := find_columns(each.labels if each.names_labels else each.aliases, header):
                return found
        return None

    def _labels_beside(self, features: tuple[int, ...], followed: Columns) -> tuple[int, ...]:
        """The labels of a file whose features were found by name."""
        header = self.headers.of_labels
        known = [followed, self.reference] if self.reference else [followed]
        in_own_file = bool(self.headers.labels_file)
        both_name_labels = bool(header.names) and followed.names_labels
        if self._has_explicit_labels or (in_own_file and not both_name_labels):
            return self._labels(known)
        found = self._labels_by_name(known)
        if found and (in_own_file or set(found).isdisjoint(features)):
            return found
        if not in_own_file:
            spare = self._spare_columns(features, followed)
            is_one_at_the_end = len(spare) == 1 and spare[0] > max(features)
            if self.reading.meaning == IGNORED or (self.reading.may_lack_labels and not spare):
                return spare if is_one_at_the_end else ()
            if is_one_at_the_end and not followed.names_labels:
                return spare
        file = self.reading.labels_file
        fix = "say which it is with `label`, beside this file's `path`"
        if not followed.names_labels:
            raise DataError(header.line, "nothing says which column is the label", fix, file)
        cause = (
            f"it has no single column for {_describe_missing(followed.labels, header, 'label')} of {followed.origin}"
        )
        raise DataError(header.line, cause, f"give it that name, or {fix}", file)

    def _spare_columns(self, features: tuple[int, ...], followed: Columns) -> tuple[int, ...]:
        """Those that are no feature here, and that the followed file does not have unused either."""
        names = self.headers.of_labels.names
        unused = set(map(name_key, followed.unused))
        taken = set(features)
        return tuple(
            column for column in self._candidates() if column not in taken and name_key(names[column]) not in unused
        )

    def _missing_features_error(self, followed: Columns, among: list[int]) -> DataError:
        header = self.headers.table
        everywhere = NameIndex(header.names, range(header.width))
        allowed = NameIndex(header.names, among)
        if not all(map(everywhere.find, followed.features)):
            cause = (
                f"it has no column for {_describe_missing(followed.features, header, 'feature')} of {followed.origin}"
            )
            if names := [name for name in header.names if name and not is_hidden(name)]:
                cause += f"; this header has {some(names)}"
            fix = "give the columns the same names, or list this file's features, in the same order, in `columns`"
        elif excluded := _missing_from(allowed, followed.features):
            cause = f"the feature {some(excluded)} of {followed.origin} is a label here, or ignored"
            fix = "remove this file's `label`, `label_columns` and `ignore`: its columns are found by name"
        else:
            cause = f"it cannot be matched to {followed.origin}, since several columns have one name"
            fix = "give each column a name of its own, or put them in the same order"
        return DataError(header.line, cause, fix)

    def _reading_for(self, choice: Choice, is_inherited: bool) -> Reading:
        """The plainest reading that gives this choice.

        Converted data is cached by its reading, so a plain one is not converted again when only other files change.
        """
        bare = replace(self.reading, columns=(), ignore=())
        if not bare.pad and bare.trailing != 0:  # Padded rows, and rows without labels, need these keys.
            bare = replace(bare, named=(), trailing=None)
        candidates = [bare, self.reading] if is_inherited else [self.reading]
        for reading in candidates:
            try:
                if choose_columns(self.headers, reading) == choice:
                    return reading
            except DataError:
                continue
        return replace(bare, choice=choice)

    def _columns(self, choice: Choice, followed: Columns | None) -> Columns:
        table = self.headers.table
        of_labels = self.headers.of_labels
        features = tuple(table.names[column] for column in choice.features) if table.names else ()
        labels = tuple(of_labels.names[column] if of_labels.names else "" for column in choice.labels)
        used = set(choice.features)
        if not self.headers.labels_file:
            used.update(choice.labels)
        unused = tuple(name for column, name in enumerate(table.names) if column not in used)
        aliases = self._aliases(choice.labels, labels, followed)
        return Columns(self.origin, features, labels, aliases, unused, self.headers, choice)

    def _aliases(self, columns: tuple[int, ...], names: tuple[str, ...], followed: Columns | None) -> tuple[str, ...]:
        """What these label columns are called, if not what their header says."""
        keys = [name_key(name) for name in names]
        given = {name_key(alias): alias for alias in self.aliases}
        if self.aliases and sorted(keys) == sorted(given):
            return tuple(given[key] for key in keys)
        if followed and followed.aliases and followed.names_labels and keys == list(map(name_key, followed.labels)):
            return followed.aliases
        if len(self.aliases) == len(columns) and self.reference:
            return self.reference.aliases or self.aliases
        if len(self.aliases) == len(columns):
            places = dict(zip(sorted(columns), self.aliases, strict=True))
            return tuple(places[column] for column in columns)
        if not followed or len(followed.labels) != len(names):
            return ()
        is_one_hot = len(names) > 1
        if not is_one_hot or any(names) == followed.names_labels:
            return ()
        # Only one of the two files names its one-hot columns, so they are the same classes by position.
        numbers = tuple(str(index) for index in range(len(names)))
        if sorted(keys) == sorted(map(name_key, numbers)):
            return ()
        if followed.aliases:
            return followed.aliases
        return followed.labels if followed.names_labels else numbers

    def _notes(self, columns: Columns, followed: Columns | None) -> tuple[str, ...]:
        if not followed:
            return ()
        if bool(columns.features) != bool(followed.features):
            nameless = "it" if followed.features else followed.origin
            return (f"{nameless} has no column names, so the columns are matched to {followed.origin} by position",)
        if not columns.features or (self.reading.columns and not self.reference):
            return ()
        names = self.headers.table.names
        expected = set(map(name_key, (*followed.unused, *followed.labels)))
        if not self.reference:
            kept = set(kept_columns(self.headers, self.reading))
            expected |= {name_key(name) for column, name in enumerate(names) if column not in kept}
        unused = set(columns.unused)
        extra = [
            _shown(name, column)
            for column, name in enumerate(names)
            if name in unused and name_key(name) not in expected
        ]
        if not extra:
            return ()
        left_out = f"{count(len(extra), 'column')} that {followed.origin} does not use"
        return (f"it is read without {left_out}: {some(extra)}",)


def _is_alike(own: Header, other: Header) -> bool:
    return own.width == other.width and (not own.names or own.names == other.names)


def _placed(aliases: tuple[str, ...], columns: tuple[int, ...], width: int) -> tuple[str, ...]:
    """A header's names, with the aliases at these columns and blanks elsewhere."""
    places = dict(zip(columns, aliases, strict=False))
    return tuple(places.get(column, "") for column in range(width))


def _describe_missing(names: tuple[str, ...], header: Header, noun: str) -> str:
    index = NameIndex(header.names, range(header.width))
    absent = _missing_from(index, names) or [_shown(name, place) for place, name in enumerate(names)]
    if len(absent) > 1:
        noun += "s"
    return f"the {noun} {some(absent)}"


def _missing_from(index: NameIndex, names: tuple[str, ...]) -> list[str]:
    return [_shown(name, place) for place, name in enumerate(names) if not index.find(name)]


def _shown(name: str, place: int) -> str:
    return f"number {place + 1}" if is_hidden(name) else f"'{name[:40]}'"
