"""A phase's figures, from what its sources and workers have reported so far."""

from collections import Counter
from typing import Any

from orchestrator.domain.experiment import Phase
from orchestrator.runtime.server.scores import batch_counts, by_class, losses, scores
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.server.trigger_evaluator import TriggerEvaluator
from orchestrator.runtime.transport.roles import Member
from orchestrator.statistics import MIN_ROWS


class Summary:
    def __init__(
        self, phase: Phase, teams: list[Team], referees: dict[str, TriggerEvaluator], heard: dict[str, Member]
    ) -> None:
        self._phase, self._teams, self._referees, self._heard = phase, teams, referees, heard
        self.members = [member for team in teams for member in team.members]
        self.results: dict[str, dict[str, Any]] = {}
        self.is_final = False  # whether everyone has reported since the last result came

    def done(self, member: str) -> int:
        return int(sum(self._heard[member].status.untyped.get("done", {}).values()))

    def unread(self, team: Team) -> int:
        return team.planned - sum(map(self.done, team.members))

    def heading(self, seconds: float) -> dict[str, Any]:
        """What is shown live."""
        sent, progress = self._sent(), [self._heard[name].status.untyped for name in self.members]
        latest = [each["loss"] for each in progress if "loss" in each]
        return {
            "name": self._phase.name,
            "type": self._phase.type,
            "seconds": seconds,
            "planned": sum(team.planned for team in self._teams),
            "batches": batch_counts(sum(sent.values()), sum(map(self.done, self.members))),
            "dropped": self.dropped().total(),
            "loss": sum(total for total, _ in latest) / sum(rows for _, rows in latest) if latest else None,
            "counters": _counters([each["counters"] for each in progress if "counters" in each]),
            "validation": {name: curve[-1:] for name, curve in self._validations().items()},
        }

    def whole(self, seconds: float, voters: dict[str, list[str]]) -> dict[str, Any]:
        results = self.results if len(self.results) == len(self.members) else {}
        votes = self.votes(voters) if results else {}
        voting = {name for names in voters.values() for name in names}
        tallies = [each["tally"] for name, each in results.items() if name not in voting]
        tallies += [vote["tally"] for vote in votes.values()]
        sent, dropped = self._sent(), self.dropped()
        return (
            self.heading(seconds)
            | losses(list(results.values()))
            | scores(tallies)
            | ({} if self._has_too_few_rows() else by_class(tallies, self._phase.data.classes))
            | {
                "skipped": sum(map(self.unread, self._teams)) if results else 0,
                "validation": self._validations(),
                "best": self._best() if results else {},
                "votes": {
                    name: scores([vote["tally"]]) | {"samples": vote["samples"], "votes": vote["votes"]}
                    for name, vote in votes.items()
                },
                "groups": {team.name: self._group(team, dropped) for team in self._teams if team.group},
                "sources": self._sources(),
                "workers": {name: self._worker(name, sent[name], dropped[name]) for name in self.members},
            }
        )

    def votes(self, voters: dict[str, list[str]]) -> dict[str, dict[str, Any]]:
        counted = ((group, self.results[names[0]]["vote"]) for group, names in voters.items())
        return {group: vote for group, vote in counted if vote}

    def _worker(self, name: str, sent: int, dropped: int) -> dict[str, Any]:
        result = self.results.get(name)
        figures = losses([result] if result else []) | scores([result["tally"]] if result else [])
        if result:
            figures |= {key: result[key] for key in ("processor", "iterations", "torch")} | {
                "counters": _counters([result])
            }
            if self._phase.trains:
                figures["curve"] = [[iteration, loss / rows] for iteration, loss, rows, _ in result["curve"] if rows]
        return {"batches": batch_counts(sent, self.done(name)), "dropped": dropped} | figures

    def _group(self, team: Team, dropped: Counter[str]) -> dict[str, Any]:
        progress = self._heard[(team.servers or team.members)[0]].status.untyped
        figures = {"rounds": progress.get("rounds", 0), "dropped": sum(dropped[name] for name in team.members)}
        return figures | ({"backend": progress["backend"]} if "backend" in progress else {})

    def _validations(self) -> dict[str, list[dict[str, Any]]]:
        curves = ((team.name, self._referees[team.members[0]].state.validations) for team in self._teams)
        return {name: curve for name, curve in curves if curve}

    def _has_too_few_rows(self) -> bool:
        """The classes of a few rows that must stay on their devices would give their labels away."""
        streams = self._phase.streams
        return any(stream.own_rows for stream in streams) and sum(stream.rows for stream in streams) < MIN_ROWS

    def _best(self) -> dict[str, dict[str, int]]:
        """For each team that ended with its best weights, when it had them."""
        states = {team.name: self._referees[team.members[0]].state for team in self._teams}
        return {name: state.best_at._asdict() for name, state in states.items() if state.best_at and state.keeps_best}

    def dropped(self) -> Counter[str]:
        return sum(
            (
                Counter(self._heard[name].status.untyped.get("dropped"))
                for team in self._teams
                for name in team.servers[:1]
            ),
            Counter(),
        )

    def lanes(self) -> dict[str, dict[str, dict[str, int]]]:
        """The batches from each source to each worker. The source counts what it sent, and the worker what came."""
        lanes: dict[str, dict[str, dict[str, int]]] = {}
        for source in (stream.source for stream in self._phase.streams):
            for name, sent in self._heard[source].status.untyped.get("sent", {}).items():
                done = self._heard[name].status.untyped.get("done", {}).get(source, 0)
                if self.is_final:
                    # What was sent ahead and came, but was not needed any more, is skipped and not lost.
                    sent -= self.results[name]["received"].get(source, 0) - done
                else:
                    sent = max(sent, done)  # the source's last report can be older than its worker's
                lanes.setdefault(source, {})[name] = batch_counts(sent, done)
        return lanes

    def _sent(self) -> Counter[str]:
        sent: Counter[str] = Counter()
        for lanes in self.lanes().values():
            sent.update({name: counts["sent"] for name, counts in lanes.items()})
        return sent

    def _sources(self) -> dict[str, Any]:
        return {
            source: {
                "batches": batch_counts(*(sum(x[key] for x in lanes.values()) for key in ("sent", "done"))),
                "workers": lanes,
            }
            for source, lanes in self.lanes().items()
        }


def _counters(reports: list[dict[str, Any]]) -> dict[str, float]:
    """What tasks add to is summed. What they set is the first task's."""
    totals: dict[str, float] = {}
    for report in reports:
        for name, amount in report["added"].items():
            totals[name] = totals.get(name, 0) + amount
    for report in reversed(reports):
        totals |= report["set"]
    return dict(sorted(totals.items()))
