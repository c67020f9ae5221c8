"""What devices last said of their sources' own files, so that a run can plan for one that it cannot reach.

The answers are those that a device discloses anyway. No row is among them.
"""

import contextlib
import json
from pathlib import Path

from orchestrator import locations
from orchestrator.spec.cluster import Cluster
from orchestrator.storage import short_hash, write_private


class NeverAsked(Exception):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.source = source


class EarlierAnswers:
    def __init__(self, target: str, cluster: Cluster) -> None:
        self._target = target
        self._cluster = cluster
        self._fresh: dict[str, dict[str, object]] = {}  # by source, and then by the question's hash

    def has(self, source: str) -> bool:
        return self._path(source).exists()

    def note(self, source: str, question: object, answer: object) -> None:
        self._fresh.setdefault(source, {})[short_hash(question)] = answer

    def recall(self, source: str, question: object) -> object:
        try:
            answer: object = json.loads(self._path(source).read_bytes())[short_hash(question)]
        except (OSError, ValueError, KeyError, TypeError):
            raise NeverAsked(source) from None
        return answer

    def save(self) -> None:
        """A source's answers replace all its earlier ones, which may be of another version of its file."""
        for source, answers in self._fresh.items():
            with contextlib.suppress(OSError):  # this run does not need them
                write_private(self._path(source), json.dumps(answers).encode())

    def _path(self, source: str) -> Path:
        entity = self._cluster.entities[source]
        login = self._cluster.devices[entity.device].ssh
        place = [self._target, self._cluster.name, entity.device, login, source, entity.file]
        return locations.cache("answers", f"{short_hash(place)}.json")
