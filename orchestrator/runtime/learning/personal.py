"""The tensors that a group's `personal` names. Each participant has its own, and the group's servers never see them."""

from collections.abc import Sequence

import torch
from torch import nn

from orchestrator.domain.tensor_names import FITTED, listed_names, matches, short_name
from orchestrator.domain.topology import Group, Worker
from orchestrator.protocol.personal_files import NUMBERS, PERSONAL, START
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.optimizers.first_order import Tensors


class PersonalTensors:
    """Those of the participants that one member runs. The module has one participant's at a time."""

    def __init__(self, module: nn.Module, group: Group, participant: int | None) -> None:
        """A member that is one `participant` all along needs neither `load` nor `put_away`."""
        self._place, self._patterns = f"groups.{group.name}.personal", group.personal
        self._module = module
        self.participant = participant
        self.names = self._chosen()
        self._start = self._copies()  # what a participant has until it first trains
        self._put_away: dict[int, Tensors] = {}

    def start_from(self, weights: Tensors, saved: Tensors, lacking: Sequence[str]) -> Tensors:
        """Returns the shared `weights`, completed for the module. `lacking` were personal where those were trained."""
        if now_shared := [name for name in lacking if name not in self.names]:
            cause = f"the initial weights have no shared value of {listed_names(now_shared)}"
            raise RuntimeFault(f"{cause}, since each participant had its own. Add that to {self._place}.")
        table = under(PERSONAL, saved)
        start = {name: x.to(self._start[name].dtype) for name, x in weights.items() if name in self.names}
        for name, value in (start | under(START, table)).items():
            if _kind(value) != _kind(self._start[name]):
                cause = f"{name} is {_kind(value)} there, and {_kind(self._start[name])} in the model"
                raise RuntimeFault(f"the initial weights do not fit: {cause}. Check the model's `weights`.")
            self._start[name] = value
        for place, number in enumerate(table[NUMBERS].tolist() if table else ()):
            self._put_away[number] = {name: table[name][place] for name in self.names if name in table}
        own = {} if self.participant is None else self._put_away.pop(self.participant, {})
        return weights | self._start | own

    def load(self, participant: int) -> None:
        if self.participant is None:
            values = self._values_of(participant)
            for name, tensor in self._live().items():
                tensor.data.copy_(values[name])

    def put_away(self, participant: int) -> None:
        if self.participant is None:
            self._put_away[participant] = self._copies()

    def has_changed(self, participant: int) -> bool:
        """Since its tensors were loaded."""
        values = self._values_of(participant)
        return not all(tensor.cpu().equal(values[name]) for name, tensor in self._live().items())

    def saved(self) -> Tensors:
        """Those of all its participants, as `PersonalTable` reads them."""
        own = self._put_away if self.participant is None else {self.participant: self._copies()}
        table = prefixed(START, self._start) | {NUMBERS: torch.tensor(list(own), dtype=torch.int64)}
        for name, first in self._start.items():
            rows = [each.get(name, first) for each in own.values()]
            table[name] = torch.stack(rows) if rows else first.new_empty(0, *first.shape)
        return table

    def refuse_late(self, new: Tensors) -> None:
        """Members agree on a new tensor through their server, which must not see a personal one."""
        for name, tensor in new.items():
            first = self._start.get(name)
            is_as_made = first is not None and _kind(first) == _kind(tensor)
            if not is_as_made and (name in self.names or any(matches(name, each) for each in self._patterns)):
                raise self._made_late(name)

    def _chosen(self) -> frozenset[str]:
        """A tied tensor is personal under all its names. What is measured before training is the same for all."""
        state = self._module.state_dict(keep_vars=True)
        tensors = {name: tensor for name, tensor in state.items() if not name.startswith(FITTED)}
        chosen: set[int] = set()
        for pattern in self._patterns:
            matching = [name for name in tensors if matches(name, pattern)]
            if not matching:
                raise RuntimeFault(
                    f"'{pattern}' in {self._place} matches no tensor. Name some of {listed_names(tensors)}."
                )
            chosen.update(id(tensors[name]) for name in matching)
        if all(id(each) in chosen for each in self._module.parameters()):
            cause = f"{self._place} matches every parameter, so the group would share nothing that it trains"
            raise RuntimeFault(f"{cause}. Name only some of {listed_names(tensors)}, or train without a group.")
        names = [name for name, tensor in tensors.items() if id(tensor) in chosen]
        for name in names:
            if nn.parameter.is_lazy(tensors[name]):
                raise self._made_late(name)
        return frozenset(names)

    def _values_of(self, participant: int) -> Tensors:
        return self._start | self._put_away.get(participant, {})

    def _live(self) -> Tensors:
        tensors = self._module.state_dict(keep_vars=True)
        if gone := sorted(self.names - tensors.keys()):
            cause = f"{short_name(gone[0])}, which {self._place} names, is no longer in the model"
            raise RuntimeFault(f"{cause}. Change the layers in the model's `factory`, and not in its task.")
        return {name: tensors[name] for name in self.names}

    def _copies(self) -> Tensors:
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._live().items()}

    def _made_late(self, name: str) -> RuntimeFault:
        cause = f"{self._place} matches {short_name(name)}, which gets its shape or type only after the model is built"
        return RuntimeFault(f"{cause}. Make it in the model's `factory`, with no lazy layer.")


def personal_tensors(learner: Learner, worker: Worker) -> PersonalTensors | None:
    group = worker.group
    if not group or not group.personal:
        return None
    return PersonalTensors(learner.module, group, None if group.participants else worker.rank)


def _kind(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
