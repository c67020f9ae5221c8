"""Runs the user's aggregate, and checks what it gives back."""

import bisect
import inspect
import json
import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy
import torch
from torch import Tensor

from orchestrator.protocol.aggregation import CHANGE, GRADIENT, Index
from orchestrator.protocol.filenames import CODE_FOLDER
from orchestrator.protocol.orders import ServerOrder
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.aggregate import Aggregate, Update
from orchestrator.runtime.aggregation.combiner import CollectedRound, Combiner, ParticipantUpdate
from orchestrator.runtime.aggregation.extras import extra_tensor
from orchestrator.runtime.aggregation.selector import Selector
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning import nested_state
from orchestrator.runtime.learning.random_state import reseed_quickly
from orchestrator.runtime.learning.shared_weights import PACKED, difference, is_finite, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors


class OwnCombiner(Combiner):
    def __init__(self, order: ServerOrder, notify: Callable[[str], None]) -> None:
        super().__init__(order, notify)
        team = order.team
        self._seed = f"{team.seed}/{team.phase.name}/{self.group.name}"
        self._sent: Tensors = {}
        self._is_selecting = False
        self._unsaved: dict[str, object] | None = None  # after a resume, its attributes as `__init__` left them
        # The class gets copies of these two, since it may use the names for something of its own.
        self._participants, self._round = self.group.participants or len(team.members), 0
        kind = self._own_class()
        own = self._own = kind.__new__(kind)
        own.config, own.state = json.loads(self.settings.config), {}
        own.participants, own.fraction = self._participants, self.group.fraction
        own.trainable, own._send = [], self._send
        self._require_signature("__init__", 0, "Take its options from self.config")
        self._require_signature("select", 1, "Write select(self, available)")
        self._require_signature("combine", 2, "Write combine(self, weights, updates)")
        self._call("__init__")

    def selector(self, usual: Selector) -> Selector:
        self._own._draw = lambda available: usual.select(self._round - 1, available)
        return usual if type(self._own).select is Aggregate.select else self

    def select(self, finished_rounds: int, available: Sequence[int]) -> list[int]:
        self._round = finished_rounds + 1
        self._is_selecting = True
        chosen = self._call("select", available if isinstance(available, range) else tuple(available))
        self._is_selecting = False
        return self._checked_choice(chosen, available)

    def combine(self, collected: CollectedRound) -> Tensors:
        keys, packed = collected.part_keys(), collected.packed
        start = _named({key[1:]: collected.values[key[1:]] for key in keys}, collected)
        trainable = _named({key[1:]: collected.values[key[1:]] for key in keys if key[0] == GRADIENT}, collected)
        updates = [_public_update(update, start, collected) for update in collected.updates]
        self._round, self._own.trainable = collected.number, list(trainable)
        returned = self._call("combine", {name: value.clone() for name, value in start.items()}, updates)
        new = self._checked_weights(returned, start)
        if collected.number == 1:
            self.state()  # State that cannot be saved is refused now, and not at the first checkpoint.
        deltas = {name: difference(value, start[name]).flatten() for name, value in new.items()}
        if any(name in deltas for name, _, _ in packed):
            parts = [deltas.pop(name, torch.zeros(math.prod(shape))) for name, _, shape in packed]
            deltas[PACKED] = torch.cat(parts).to(collected.values[PACKED].dtype)
        gradients = {name: -deltas.pop(name) for name in (PACKED, *trainable) if name in deltas}
        return prefixed(GRADIENT, gradients) | prefixed(CHANGE, deltas)

    def for_tasks(self) -> Tensors:
        return self._sent

    def state(self) -> Tensors:
        try:
            state = nested_state.to_tensors(self._own.state)
        except nested_state.Unsavable as error:
            cause = f"keeps {error} in self.state, and a checkpoint cannot hold that"
            fix = "Keep tensors, numbers and text there, in lists and dicts if you like"
            raise self._mistake(self._first_own_method(), cause, fix) from None
        return prefixed("state/", state) | prefixed("sent/", self._sent)

    def restore(self, state: Tensors) -> None:
        if not state:
            cause = f"the saved state of {self.settings.type} is not on this device, so it cannot go on as it was"
            raise RuntimeFault(f"{cause}. Resume from a checkpoint that the phase's `checkpoint` made, or start anew.")
        self._own.state = nested_state.from_tensors(under("state/", state))
        self._sent = under("sent/", state)
        self._unsaved = self._own_attributes()

    def _own_class(self) -> type[Aggregate]:
        place = f"groups.{self.group.name}.aggregate"
        module, _, name = self.settings.type.partition(":")
        try:
            found = getattr(pkgutil.resolve_name(f"{module}:"), name, None)
        except ModuleNotFoundError as error:
            if error.name not in (module, module.partition(".")[0]) and not module.startswith(f"{error.name}."):
                raise
            raise RuntimeFault(f"there is no module {module} on this device. Correct {place}.") from None
        if not isinstance(found, type):
            raise RuntimeFault(f"the module {module} has no class {name}. Correct {place}.")
        kind: type[Aggregate] = found if issubclass(found, Aggregate) else type(name, (found, Aggregate), {})
        if kind.select is Aggregate.select and kind.combine is Aggregate.combine:
            raise RuntimeFault(f"{self.settings.type} has neither `select` nor `combine`. Give it one of them.")
        return kind

    def _require_signature(self, method: str, arguments: int, fix: str) -> None:
        try:
            inspect.signature(getattr(self._own, method)).bind(*[None] * arguments)
        except TypeError as error:
            raise self._mistake(method, f"cannot be called: {error}", fix) from None

    def _call(self, method: str, *arguments: object) -> object:
        self._own.round = self._round
        # With this seed, a resumed run draws what the whole one did.
        reseed_quickly(f"{self._seed}/{self._round}/{method}", "cpu", everything=True)
        returned = getattr(self._own, method)(*arguments)
        self._tell_of_unsaved()
        return returned

    def _own_attributes(self) -> dict[str, object]:
        return {name: value for name, value in vars(self._own).items() if name not in Aggregate.__annotations__}

    def _tell_of_unsaved(self) -> None:
        """An attribute that a round sets may have been meant to last, and the checkpoint did not have it."""
        if self._unsaved is None:
            return
        if names := [name for name, value in self._own_attributes().items() if self._unsaved.get(name) is not value]:
            self.notify(f"started self.{names[0]} of {self.settings.type} afresh, since self.state does not hold it")
            self._unsaved = None

    def _send(self, name: str, tensor: object) -> None:
        if self._is_selecting:
            raise RuntimeFault("the round's weights may have left before select. Call send in combine or __init__.")
        self._sent[name] = extra_tensor(name, tensor)

    def _checked_choice(self, chosen: object, available: Sequence[int]) -> list[int]:
        fix = "Return some of the numbers in `available`"
        chosen = _without_arrays(chosen)
        if not isinstance(chosen, Iterable):
            raise self._mistake("select", f"returned {_kind_of(chosen)}", fix)
        numbers: set[int] = set()
        for number in map(_without_arrays, chosen):
            if isinstance(number, bool) or not isinstance(number, int):
                raise self._mistake("select", f"chose {_kind_of(number)}, and a participant is a whole number", fix)
            place = bisect.bisect_left(available, number)
            if not 0 <= number < self._participants:
                cause = f"chose participant {number}, and the group's are 0 to {self._participants - 1}"
                raise self._mistake("select", cause, fix)
            if place == len(available) or available[place] != number:
                raise self._mistake("select", f"chose participant {number}, who has no rows or is away", fix)
            if number in numbers:
                raise self._mistake("select", f"chose participant {number} twice", "Choose each once in a round")
            numbers.add(number)
        return sorted(numbers)

    def _checked_weights(self, returned: object, start: Tensors) -> Tensors:
        fix = "Return a dict with the names and shapes of `weights`"
        if not isinstance(returned, Mapping):
            raise self._mistake("combine", f"returned {_kind_of(returned)}", fix)
        weights = {}
        for name, value in returned.items():
            if name not in start:
                raise self._mistake("combine", f"returned {name!r}, which is not in `weights`", fix)
            if not isinstance(value, Tensor | numpy.ndarray | numpy.number):
                raise self._mistake("combine", f"returned {_kind_of(value)} for {name}", fix)
            tensor = value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(value.copy())
            if tensor.shape != start[name].shape:
                cause = f"returned the shape {list(tensor.shape)} for {name}, which is {list(start[name].shape)}"
                raise self._mistake("combine", cause, fix)
            if not is_finite(tensor):
                cause = f"returned numbers that are not finite for {name}"
                raise self._mistake("combine", cause, "Look for a division by zero, or take a smaller step")
            weights[name] = tensor
        return weights

    def _first_own_method(self) -> str:
        return "select" if type(self._own).combine is Aggregate.combine else "combine"

    def _mistake(self, method: str, cause: str, fix: str) -> RuntimeFault:
        """No frame of the user's is running by now, so it names the line on which the method starts."""
        code = getattr(inspect.unwrap(getattr(type(self._own), method)), "__code__", None)
        place = f"{code.co_filename.rpartition(f'/{CODE_FOLDER}/')[2]}, line {code.co_firstlineno}: " if code else ""
        when = f" in round {self._round}" if self._round else ""
        return RuntimeFault(f"{place}{type(self._own).__name__}.{method}{when} {cause}. {fix}.")


def _named(flat: Tensors, collected: CollectedRound) -> Tensors:
    """Views in the tensors' real shapes, under the names that a weights file has."""
    named = _unpacked(flat[PACKED], collected.packed) if PACKED in flat else {}
    return named | {name: part.view(collected.shapes[name]) for name, part in flat.items() if name != PACKED}


def _unpacked(vector: Tensor, packed: Index) -> Tensors:
    parts = vector.split([math.prod(shape) for _, _, shape in packed])
    return {name: part.view(shape) for (name, _, shape), part in zip(packed, parts, strict=True)}


def _public_update(update: ParticipantUpdate, start: Tensors, collected: CollectedRound) -> Update:
    flat = {name: part.neg_() for name, part in under(GRADIENT, update.parts).items()} | under(CHANGE, update.parts)
    moved = _named(flat, collected)
    delta = {
        name: moved[name] if name in moved else torch.zeros_like(value, dtype=wide_type(value.dtype))
        for name, value in start.items()
    }
    return Update(update.participant, update.rows, delta, update.extras, start)


def _without_arrays(value: object) -> object:
    return value.tolist() if isinstance(value, Tensor | numpy.ndarray | numpy.generic) else value


def _kind_of(value: object) -> str:
    return "None" if value is None else f"a value of the type {type(value).__name__}"
