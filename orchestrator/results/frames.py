"""A record's parts as the rows of data frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from orchestrator.protocol.record import PhaseRecord, RunRecord
from orchestrator.protocol.record_json import part_to_json
from orchestrator.results.figures import curves

Row = dict[str, object]
Table = Callable[[RunRecord], Iterable[Row]]


def _flat(part: object) -> Row:
    """Its batch counts and its single values."""
    fields = part_to_json(part)
    singles = {key: value for key, value in fields.items() if not isinstance(value, dict | list)}
    return {**fields.get("batches", {}), **singles}


def _within_phases(label: str, parts_of: Callable[[PhaseRecord], Mapping[str, object]]) -> Table:
    def rows(record: RunRecord) -> Iterator[Row]:
        for phase in record.phases:
            for name, part in parts_of(phase).items():
                yield {"phase": phase.name, label: name, **_flat(part)}

    return rows


def _curves(record: RunRecord) -> Iterator[Row]:
    for curve in curves(record):
        names = {"phase": curve.phase, "name": curve.name, "split": curve.split, "figure": curve.figure}
        rounds = curve.rounds or [None] * len(curve.points)
        for (iteration, value), number in zip(curve.points, rounds, strict=True):
            yield {**names, "iteration": iteration, "value": value, "round": number}


def _counters(record: RunRecord) -> Iterator[Row]:
    for phase in record.phases:
        for name, value in phase.counters.items():
            yield {"phase": phase.name, "counter": name, "value": value}


TABLES: dict[str, Table] = {
    "phases": lambda record: map(_flat, record.phases),
    "workers": _within_phases("worker", lambda phase: phase.workers),
    "groups": _within_phases("group", lambda phase: phase.groups),
    "sources": _within_phases("source", lambda phase: phase.sources),
    "classes": _within_phases("class", lambda phase: phase.classes),
    "curves": _curves,
    "counters": _counters,
    "routers": lambda record: ({"router": name} | part_to_json(each) for name, each in record.routers.items()),
    "links": lambda record: ({"between": each.between} | part_to_json(each) for each in record.links),
    "entities": lambda record: ({"entity": name} | part_to_json(each) for name, each in record.entities.items()),
    "timeline": lambda record: map(part_to_json, record.timeline),
}
