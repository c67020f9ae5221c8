"""One list of classes for all the files of a phase."""

from dataclasses import replace

from orchestrator.datasets.cells import in_class_order
from orchestrator.datasets.columns import name_key
from orchestrator.datasets.dataset import Dataset

Datasets = dict[str | None, Dataset]


def unite_classes(datasets: Datasets, known: tuple[str, ...]) -> tuple[tuple[str, ...], Datasets]:
    """`known` are the classes of an earlier file, which keep their numbers if there are no others."""
    datasets = _spelt_alike(datasets, known)
    lists = {each.classes for each in datasets.values()}
    found = {name for classes in lists for name in classes}
    if found and found <= set(known):
        return known, datasets
    return (lists.pop() if len(lists) == 1 else in_class_order(found)), datasets


def _spelt_alike(datasets: Datasets, known: tuple[str, ...]) -> Datasets:
    """One-hot classes are named by their columns, so they are matched as columns are."""
    first = known or next(iter(datasets.values())).classes
    spellings = {name_key(name): name for name in first}
    alike = dict(datasets)
    for key, dataset in datasets.items():
        if dataset.is_one_hot:
            classes = tuple(name if name in first else spellings.get(name_key(name), name) for name in dataset.classes)
            alike[key] = replace(dataset, classes=classes)
    return alike
