"""One phase, from the main server's side: prepare everyone, say go, and collect results and weights."""

import time
from collections import Counter
from typing import Any

from orchestrator.formats.flow import Phase, Stream
from orchestrator.formats.records import to_json
from orchestrator.runtime.coordination.run import Run
from orchestrator.runtime.coordination.scores import batch_counts, losses, scores
from orchestrator.runtime.coordination.watch import Watch
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.links.endpoint import Endpoint

PROGRESS_SECONDS = 0.1


class PhaseDriver:
    def __init__(self, endpoint: Endpoint, run: Run, phase: Phase) -> None:
        self._run, self._phase = run, phase
        self._sources = [stream.source for stream in phase.streams]
        streamed = {name: run.workers[name] for stream in phase.streams for name in stream.workers}
        groups = dict.fromkeys(worker.group for worker in streamed.values() if worker.group)
        self._groups = {group: group.server for group in groups if group.server and phase.trains}
        self._voters = {
            group: [name for name, worker in streamed.items() if worker.group == group]
            for group in groups
            if group.votes and not phase.trains
        }
        # A member without a stream still takes its group's final weights.
        self._counts: dict[str, dict[str, int]] = {
            name: {}
            for name, worker in run.workers.items()
            if name in streamed or (worker.group in self._groups and not worker.is_server)
        }
        members = [*self._sources, *self._counts, *self._groups.values()]
        self._talk = endpoint.lead(members, run.experiment.patience)
        self._talk.watch = self._check
        self._watch = Watch(self._talk, run.labels, run.experiment.patience, run.notice)
        self._results: dict[str, dict[str, Any]] = {}
        self._started = self._finished = self._reported = 0.0
        self._advanced, self._motion = time.monotonic(), 0

    def drive(self) -> None:
        self._talk.roll_call()
        self._prepare_workers(self._prepare_sources())
        self._started = time.monotonic()
        for source in self._sources:
            self._talk.send(source, "go")
        for worker in self._counts:
            self._results[worker] = self._talk.take("result", worker).fields
        self._finished = time.monotonic()
        for name, vote in self._votes().items():
            if vote["disputed"]:
                cause = f"the tiles of {name} disagree on the labels of {vote['disputed']} samples"
                self._run.notice(f"{cause}, and those of its first member count. Check the streams' rows")
        weights = self._fetch_weights() if self._phase.trains else {}
        self._talk.roll_call()
        batches = self._summary()["batches"]
        if not batches["sent"] == batches["done"] == self._planned():
            raise RuntimeFault(
                f"{self._planned()} batches were planned, but the counts are {batches}. Report this bug."
            )
        self._run.weights.update(weights)
        for name, (_, content) in weights.items():
            self._run.tell("weights", content, name=name)

    def close(self) -> None:
        """End the conversation, and count what crossed the routers, whether or not the attempt succeeded."""
        self._talk.close()
        for traffic in (self._talk.traffic(), *(member.traffic for member in self._talk.members.values())):
            self._run.count_traffic(traffic)

    def record(self, attempts: int, is_complete: bool) -> None:
        self._run.record["phases"].append(self._summary() | {"attempts": attempts, "complete": is_complete})
        for group, server in self._groups.items():
            self._run.record["groups"][group.name]["rounds"] += self._progress(server).get("rounds", 0)

    def _summary(self) -> dict[str, Any]:
        sent = self._sent()
        workers = {
            name: {
                "batches": batch_counts(sent[name], self._progress(name).get("done", 0)),
                **self._scores(self._results.get(name)),
            }
            for name in self._counts
        }
        totals = [sum(worker["batches"][key] for worker in workers.values()) for key in ("sent", "done")]
        results = self._results if self._finished else {}
        votes = self._votes() if results else {}
        voters = {name for names in self._voters.values() for name in names}
        tallies = [each["tally"] for name, each in results.items() if name not in voters]
        tallies += [vote["tally"] for vote in votes.values()]
        outcomes = {
            name: scores([vote["tally"]]) | {"samples": vote["samples"], "votes": vote["votes"]}
            for name, vote in votes.items()
        }
        figures = losses(list(results.values())) | scores(tallies)
        return self._heading(*totals) | figures | {"workers": workers, "votes": outcomes}

    def _scores(self, result: dict[str, Any] | None) -> dict[str, Any]:
        if not result:
            return losses([]) | scores([])
        return losses([result]) | scores([result["tally"]]) | {"processor": result["processor"]}

    def _votes(self) -> dict[str, dict[str, Any]]:
        counted = ((group.name, self._results[names[0]]["vote"]) for group, names in self._voters.items())
        return {name: vote for name, vote in counted if vote}

    def _shares(self, stream: Stream) -> list[list[str]]:
        """Those who get the same batches: the voters of one ensemble, or any other worker alone."""
        shares: dict[object, list[str]] = {}
        for name in stream.workers:
            group = self._run.workers[name].group
            shares.setdefault(group if group in self._voters else name, []).append(name)
        return list(shares.values())

    def _vote_order(self, name: str) -> dict[str, Any] | None:
        group = self._run.workers[name].group
        if not group or group not in self._voters:
            return None
        own = [stream for stream in self._phase.streams if name in stream.workers]
        starts = {each.source: index << 40 if group.tiles else each.start for index, each in enumerate(own)}
        return {"voters": self._voters[group], "starts": starts}

    def _heading(self, sent: int, done: int) -> dict[str, Any]:
        return {
            "name": self._phase.name,
            "type": self._phase.type,
            "seconds": (self._finished or time.monotonic()) - self._started if self._started else 0.0,
            "planned": self._planned(),
            "batches": batch_counts(sent, done),
        }

    def _prepare_sources(self) -> dict[str, int]:
        experiment, row_bytes = self._run.experiment, 4 * self._run.experiment.data.width
        for stream in self._phase.streams:
            self._talk.send(
                stream.source,
                "prepare",
                phase=self._phase.name,
                policy=self._run.topology.entities[stream.source].policy,
                piece=self._run.pieces[f"{self._phase.name}/{stream.source}"],
                bytes=(stream.stop - stream.start) * row_bytes,
                batch_bytes=experiment.batch_size * row_bytes,
                shares=self._shares(stream),
                epochs=stream.epochs,
                shuffle=experiment.data.shuffle and self._phase.trains,
                seed=f"{experiment.seed}/{self._phase.name}/{stream.source}",
            )
        backlogs = {}
        for source in self._sources:
            answer = self._talk.take("ready", source).fields
            backlogs[source] = answer["backlog"]
            for worker, count in answer["counts"].items():
                self._counts[worker][source] = count
        return backlogs

    def _prepare_workers(self, backlogs: dict[str, int]) -> None:
        run, talk = self._run, self._talk
        starts = {name: run.weights.get(run.workers[name].weights_name, (None, b"")) for name in self._counts}
        for name, counts in self._counts.items():
            talk.send(
                name,
                "prepare",
                phase=self._phase.name,
                worker=repr(run.workers[name]),
                trains=self._phase.trains,
                epochs=self._phase.epochs,
                counts=counts,
                backlogs={source: backlogs[source] for source in counts},
                data=to_json(run.experiment.data),
                batch_size=run.experiment.batch_size,
                vote=self._vote_order(name),
                seed=run.experiment.seed,
                weights=starts[name][0],
                fit=run.fit(name),
            )
        for group, server in self._groups.items():
            batches = {
                name: sum(each.values()) for name, each in self._counts.items() if run.workers[name].group == group
            }
            talk.send(server, "prepare", trains=True, every=group.every, batches=batches)
        for name in self._counts:
            if talk.take("inventory", name).fields["lacks_weights"]:
                talk.send(name, "weights", starts[name][1])
        for name in [*self._counts, *self._groups.values()]:
            talk.take("ready", name)

    def _fetch_weights(self) -> dict[str, tuple[str, bytes]]:
        holders = {self._run.workers[name].weights_name: name for name in self._counts}
        for holder in holders.values():
            self._talk.send(holder, "fetch")
        return {
            name: (self._results[holder]["weights"], bytes(self._talk.take("weights", holder).payload))
            for name, holder in holders.items()
        }

    def _progress(self, member: str) -> dict[str, Any]:
        return self._talk.members[member].progress

    def _planned(self) -> int:
        return sum(sum(counts.values()) for counts in self._counts.values())

    def _sent(self) -> Counter[str]:
        sent: Counter[str] = Counter()
        for source in self._sources:
            sent.update(self._progress(source).get("sent", {}))
        return sent

    def _check(self) -> None:
        self._run.check_cancelled()
        self._watch.check()
        now, done = time.monotonic(), {name: self._progress(name).get("done", 0) for name in self._counts}
        motion = self._talk.moved + sum(done.values())
        motion += sum(member.progress.get("moved", 0) for member in self._talk.members.values())
        if motion != self._motion:
            self._advanced, self._motion = now, motion
        elif now - self._advanced > self._run.experiment.stall_timeout:
            unfinished = [name for name in self._counts if name not in self._results] or list(self._counts)
            slowest = min(unfinished, key=lambda name: done[name] / max(1, sum(self._counts[name].values())))
            raise RuntimeFault(
                f"nothing moved for {now - self._advanced:.0f} s, and {self._run.labels[slowest]} is furthest behind. "
                "See `deploy logs`, or raise experiment.stall_timeout."
            )
        if now - self._reported >= PROGRESS_SECONDS:
            self._reported = now
            latest = [self._progress(name)["loss"] for name in self._counts if done[name]]
            heading = self._heading(sum(self._sent().values()), sum(done.values()))
            self._run.tell("progress", phase=heading | {"loss": sum(latest) / len(latest) if latest else None})
