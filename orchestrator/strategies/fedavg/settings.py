"""The keys of a fedavg group."""

import json
import math
from dataclasses import replace

from orchestrator.domain.model import Model
from orchestrator.domain.topology import Aggregation, Group, Privacy
from orchestrator.spec.resolve.strategy_settings import LocalTrainingSettings
from orchestrator.spec.schema.group_keys import (
    AbsenceKeys,
    AggregateSpec,
    CommonKeys,
    CompressionKeys,
    FederatedKeys,
    LocalTrainingKeys,
    StragglerKeys,
)

_OWN_CLASS = "a class"
_TAKER_OF = {"share": "trimmed_mean", "faulty": "krum", "keep": "krum", "config": _OWN_CLASS}


class Keys(FederatedKeys, CompressionKeys, AbsenceKeys, StragglerKeys, LocalTrainingKeys, CommonKeys):
    pass


class FedAvgSettings(LocalTrainingSettings[Keys]):
    keys_class = Keys

    def resolve(self, group: Group) -> Group:
        keys, privacy = self.keys, self.keys.privacy
        if keys.participants and keys.stragglers:
            self.report("stragglers", "`participants` take turns on the members, so none of them is slow", "remove it")
        return replace(
            super().resolve(group),
            stragglers=self.resolve_stragglers(keys.stragglers),
            participants=keys.participants,
            aggregate=self._resolve_aggregate(keys.aggregate) if keys.aggregate else None,
            personal=tuple(keys.personal or ()),
            privacy=Privacy(privacy.clip, privacy.noise, privacy.delta) if privacy else None,
            compression=self.resolve_compression(keys.compression),
        )

    def likeness(self, model: Model) -> object:
        """Any member may run any of the `participants`, so nothing may depend on which one does."""
        if self.keys.participants:
            self.must_be_alike = "settings, since they take turns to run the `participants`"
            return replace(model, name="")
        return super().likeness(model)

    def check_members(self, group: Group, model: Model, count: int) -> None:
        super().check_members(group, model, count)
        if group.aggregate:
            self._check_round_size(group, group.aggregate, group.participants or count)

    def _check_round_size(self, group: Group, aggregate: Aggregation, participants: int) -> None:
        """Rounds with too few updates would use up the phase, and change nothing."""
        least, drawn = aggregate.least_updates, group.drawn_of(participants)
        needs = f"{aggregate.type} needs {least} updates in a round"
        on_time = math.ceil(round((1 - group.stragglers.drop) * drawn, 6)) if group.stragglers else drawn
        if drawn < least:
            fix = "raise `fraction`" if participants >= least else "give the group more participants"
            if drawn >= 3:
                fix += ", or raise `share`" if aggregate.share else ", or lower `faulty` or `keep`"
            self.report("aggregate", f"{needs}, and this group's have {drawn}", fix)
        elif on_time < least:
            self.report("stragglers", f"{needs}, and this waits for only {on_time}", "lower `drop`, or remove it")
        elif group.min_members and group.min_members < least and not group.participants:
            self.report("min_members", f"{needs}, and this goes on with {group.min_members}", f"raise it to {least}")

    def _resolve_aggregate(self, spec: AggregateSpec) -> Aggregation | None:
        kind = _OWN_CLASS if ":" in spec.type else spec.type
        for key, taker in _TAKER_OF.items():
            if getattr(spec, key) is not None and kind != taker:
                self._document.report((*self._path, "aggregate", key), f"this is for {taker}, not {kind}", "remove it")
        if kind == "trimmed_mean":
            return Aggregation(kind, share=spec.share)
        if kind == "krum":
            return Aggregation(kind, faulty=1 if spec.faulty is None else spec.faulty, keep=spec.keep or 1)
        return None if kind == "mean" else Aggregation(spec.type, config=json.dumps(spec.config or {}))


SETTINGS = FedAvgSettings
