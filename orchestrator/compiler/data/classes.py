"""One list of classes for all the files of a phase.

A device does not tell the names of its file's rare classes. It gives a made-up name for each, called a stand-in.
"""

from dataclasses import dataclass, replace

from orchestrator.compiler.data.files import Remote
from orchestrator.datasets.cells import in_class_order
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.names import name_key
from orchestrator.datasets.private.summary import file_of_stand_in
from orchestrator.spec.document import Document, KeyPath
from orchestrator.statistics import MIN_ROWS
from orchestrator.wording import count, some

Datasets = dict[str | None, Dataset]
_LIST_THEM = "list all the classes in the data's `classes`, as in [cat, dog]"


@dataclass(frozen=True)
class ClassList:
    """Mistakes are added to the document's."""

    document: Document
    path: KeyPath
    remote: Remote | None
    known: tuple[str, ...]  # An earlier file's classes. They keep their numbers unless new ones come.
    listed: tuple[str, ...]  # by the spec
    expected: int | None  # how many the spec or its models say there are

    def spelt_alike(self, datasets: Datasets) -> Datasets:
        """One-hot classes are named by their columns, so they are matched as columns are."""
        first = self.known or self.listed or next(iter(datasets.values())).classes
        spellings = {name_key(name): name for name in first}
        alike = dict(datasets)
        for key, dataset in datasets.items():
            if dataset.is_one_hot:
                classes = (name if name in first else spellings.get(name_key(name), name) for name in dataset.classes)
                alike[key] = replace(dataset, classes=tuple(classes))
        return alike

    def unite(self, datasets: Datasets) -> tuple[str, ...] | None:
        """Empty if the labels are no classes, and None after a mistake."""
        if not any(each.has_classes for each in datasets.values()):
            return ()
        lists = {each.classes for each in datasets.values()}
        found = {name for classes in lists for name in classes}
        if self.listed:
            return self._as_listed(datasets, found)
        if self.known and found <= set(self.known):
            return self._with_rare(datasets, self.known)
        if any(map(file_of_stand_in, self.known)):
            cause = f"nothing tells whether {some(sorted(found - set(self.known)))} is among the unnamed classes before"
            self.document.report(self.path, cause, f"where those were trained, {_LIST_THEM}")
            return None
        classes = lists.pop() if len(lists) == 1 else in_class_order(found)
        return self._with_rare(datasets, classes)

    def _as_listed(self, datasets: Datasets, found: set[str]) -> tuple[str, ...] | None:
        place = (*self.path, "classes")
        if others := sorted(found - set(self.listed)):
            self.document.report(place, f"the data also has {some(others)}", "add what is missing to the list")
            return None
        if unlisted := self._stand_ins(datasets, self.listed):
            cause = f"the file of {some(unlisted)} has other classes, too rare there to be named"
            self.document.report(place, cause, "add them to the list, or correct the labels on the device")
            return None
        return self.known if set(self.listed) <= set(self.known) else in_class_order(set(self.listed))

    def _with_rare(self, datasets: Datasets, classes: tuple[str, ...]) -> tuple[str, ...] | None:
        """The classes, and then stand-ins for the rare ones that are not among them."""
        needed = self._stand_ins(datasets, classes)
        if not needed:
            return classes
        # If the classes are numbers from 0, the rare ones may simply be the numbers that are missing.
        numbers = tuple(str(number) for number in range(self.expected or 0))
        if not self.known and set(classes) < set(numbers) and not self._stand_ins(datasets, numbers):
            return numbers
        stand_ins = tuple(dict.fromkeys(name for names in needed.values() for name in names))
        files = {file_of_stand_in(name) for name in (*classes, *stand_ins)} - {None}
        rare = f"the file of {some(needed)} has classes of fewer than {MIN_ROWS} rows, whose names stay on the device"
        if len(files) > 1:
            self.document.report(self.path, f"{rare}, so they cannot be matched to other files'", _LIST_THEM)
            return None
        how_many = count(len(stand_ins), "class", "classes")
        self.document.note(self.path, f"{rare}. To name those {how_many}, {_LIST_THEM}")
        return (*classes, *stand_ins)

    def _stand_ins(self, datasets: Datasets, classes: tuple[str, ...]) -> dict[str, list[str]]:
        """For each source, stand-ins for the rare classes of its file that are not among `classes`."""
        hiding = {source: dataset for source, dataset in datasets.items() if source and dataset.hides_classes}
        answers = self.remote.stand_ins(hiding, classes) if self.remote else {}
        return {source: names for source, names in answers.items() if names}
