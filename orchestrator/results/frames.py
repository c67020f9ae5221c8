"""A record's parts as the rows of data frames."""

from collections.abc import Callable, Iterable
from typing import Any

from orchestrator.results.figures import curves

Row = dict[str, Any]


def _flat(part: Row, **keys: str) -> Row:
    return {**keys, **part.get("batches", {}), **{key: x for key, x in part.items() if not isinstance(x, dict | list)}}


def _within(key: str, label: str) -> Callable[[Row], Iterable[Row]]:
    return lambda record: (
        _flat(part, phase=phase["name"], **{label: name})
        for phase in record["phases"]
        for name, part in phase.get(key, {}).items()
    )


TABLES: dict[str, Callable[[Row], Iterable[Row]]] = {
    "phases": lambda record: map(_flat, record["phases"]),
    "workers": _within("workers", "worker"),
    "sources": _within("sources", "source"),
    "classes": _within("classes", "class"),
    "curves": lambda record: (
        {"phase": each.phase, "name": each.name, "split": each.split, "figure": each.figure, "iteration": x, "value": y}
        for each in curves(record)
        for x, y in each.points
    ),
    "counters": lambda record: (
        {"phase": phase["name"], "counter": name, "value": value}
        for phase in record["phases"]
        for name, value in phase["counters"].items()
    ),
    "routers": lambda record: ({"router": name} | each for name, each in record["routers"].items()),
    "links": lambda record: record.get("links", ()),
    "entities": lambda record: ({"entity": name} | each for name, each in record.get("entities", {}).items()),
    "timeline": lambda record: record.get("timeline", ()),
}
