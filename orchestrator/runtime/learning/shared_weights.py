"""What a member of a group exchanges: its gradients, what else has changed its tensors, and the group's values."""

import math

import torch
from torch import Tensor

from orchestrator.domain.tensor_names import FITTED
from orchestrator.protocol.aggregation import Index
from orchestrator.runtime.learning.late_tensors import LateTensors
from orchestrator.runtime.learning.learner import Learner, saved_buffers
from orchestrator.runtime.learning.serialization import index_of
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.update import Update

PACKED = "(parameters)"  # A fixed module's parameters travel as one vector under this name, which is quicker.
LEAST_WEIGHT = 2.0**-20  # of changes that come without rows. They count only if nobody else changed that tensor.


def is_finite(tensor: Tensor) -> bool:
    """A sum is much the quicker test, but a sum of finite numbers can overflow."""
    return math.isfinite(abs(tensor.sum().item())) or bool(tensor.isfinite().all())


def wide_type(dtype: torch.dtype) -> torch.dtype:
    """The type in which differences of such tensors are taken and summed."""
    is_exact = not (dtype.is_floating_point or dtype.is_complex)
    return torch.float64 if is_exact else torch.promote_types(dtype, torch.float32)


def difference(value: Tensor, base: Tensor) -> Tensor:
    return value.detach().to(wide_type(value.dtype)) - _origin(base)


def add_change(value: Tensor, change: Tensor) -> None:
    moved = _origin(value) + change
    value.data.copy_(moved if value.is_floating_point() or value.is_complex() else moved.round())


def _origin(value: Tensor) -> Tensor:
    """What a change is measured from. That is 0 for an infinite value, which a running minimum starts with."""
    wide = value.detach().to(wide_type(value.dtype))
    return wide if is_finite(wide) else wide.nan_to_num(0, 0, 0)


def _is_same(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


class SharedWeights:
    """Personal tensors are in none of it."""

    def __init__(self, learner: Learner, late: LateTensors, watches_parameters: bool = False) -> None:
        """A member that takes steps of its own sets `watches_parameters`, so that their agreed values are kept."""
        self._learner = learner
        self._late = late
        self._watches_parameters = watches_parameters or not learner.is_fixed
        self._personal = late.personal.names if late.personal else frozenset()
        self._fixed_buffers: Tensors = {}
        if learner.is_fixed:
            buffers = self._shared(saved_buffers(learner.module))
            self._fixed_buffers = {name: x for name, x in buffers.items() if not name.startswith(FITTED)}
        self.base: Tensors = {}  # the group's value of each tensor that is watched
        self.note_agreed(self.tensors())
        self._packed_base: Tensor | None = None  # The base of each parameter is then a view of this vector.
        if learner.is_fixed and watches_parameters:
            self._packed_base = self._vector(self.base)
            self.base.update(self._views(self._packed_base))
        late.on_adopted = self.note_agreed

    def parameters(self) -> Tensors:
        return self._shared(self._learner.parameters())

    def trainable(self) -> Tensors:
        return self._shared(self._learner.trainable())

    def tensors(self) -> Tensors:
        """The module's tensors, and the group's values of those that only other members have."""
        if self._learner.is_fixed:
            return self.parameters() | self._fixed_buffers
        return self.base | self._present() | self._late.waiting

    def note_agreed(self, tensors: Tensors) -> None:
        for name, tensor in tensors.items():
            if self._watches_parameters or name in self._fixed_buffers:
                self.base[name] = tensor.detach().clone()

    def gradient_update(self) -> Update:
        """Of the latest backward pass."""
        return Update(self.packed(self._learner.gradients(self.parameters())), self.changes())

    def trained_update(self) -> Update:
        """After steps of the member's own. The group's weights minus the member's serve as a pseudo-gradient."""
        self._late.adopt_new()
        trainable = self.trainable()
        if self._packed_base is None:
            differences = {name: self.base[name].to(wide_type(x.dtype)) - x.detach() for name, x in trainable.items()}
        else:
            vector = self._vector(trainable)
            differences = {PACKED: torch.sub(self._packed_base, vector, out=vector)}
        return Update(differences, self.changes(leaving_out=trainable))

    def changes(self, leaving_out: Tensors | None = None) -> Tensors:
        """What a forward pass or a task has done to the tensors since the group's values came."""
        self._late.adopt_new()
        tensors = self._fixed_buffers if self._learner.is_fixed else self._present()
        return {
            name: difference(tensor, self.base[name])
            for name, tensor in tensors.items()
            if name not in (leaving_out or ()) and not _is_same(tensor, self.base[name])
        }

    def load(self, values: Tensors) -> None:
        """Take the group's values. A tensor without one goes back to the last that the group had."""
        if self._packed_base is not None and PACKED in values:
            self._packed_base.copy_(values[PACKED])
            values = {name: value for name, value in values.items() if name != PACKED}
        values = self.unpacked(values)
        device = self._learner.device
        own = self.tensors() if self._learner.is_fixed else self._present()
        for name, value in values.items():
            is_removed = name not in own and name in self.base and name not in self._late.waiting
            if is_removed:  # The task may put it back.
                self.base[name] = value.to(device)
            elif name not in own or own[name].shape != value.shape:
                self._late.waiting[name] = value.to(device)
            elif name in self.base:
                self.base[name] = value.to(device, own[name].dtype)
            else:
                own[name].data.copy_(value)
        self.revert(own)

    def revert(self, tensors: Tensors) -> None:
        for name, value in self.base.items():
            if name in tensors and tensors[name].shape == value.shape:
                tensors[name].data.copy_(value)

    def packed(self, tensors: Tensors) -> Tensors:
        if not self._learner.is_fixed:
            return tensors
        parameters = self.parameters()
        return {PACKED: self._vector(tensors)} | {name: x for name, x in tensors.items() if name not in parameters}

    def packed_index(self) -> Index:
        """The parameters in the packed vector, in its order."""
        parameters = self.parameters() if self._learner.is_fixed else {}
        return [index_of({name: each})[0] for name, each in parameters.items()]

    def unpacked(self, tensors: Tensors) -> Tensors:
        if PACKED not in tensors:
            return tensors
        return self._views(tensors[PACKED]) | {name: x for name, x in tensors.items() if name != PACKED}

    def _present(self) -> Tensors:
        return self._shared(self._late.present())

    def _shared(self, tensors: Tensors) -> Tensors:
        return {name: x for name, x in tensors.items() if name not in self._personal} if self._personal else tensors

    def _vector(self, tensors: Tensors) -> Tensor:
        """Those of `tensors` that have the names of parameters, end to end."""
        with torch.no_grad():
            return torch.cat([tensors[name].flatten() for name in self.parameters()])

    def _views(self, vector: Tensor) -> Tensors:
        parameters = self.parameters()
        parts = vector.split_with_sizes([each.numel() for each in parameters.values()])
        return {name: part.view_as(x) for (name, x), part in zip(parameters.items(), parts, strict=True)}
