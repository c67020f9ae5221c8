"""A shard's flat parts as the model's parameters, for optimizers that go by names or by shapes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.protocol.aggregation import Entry, Index
from orchestrator.runtime.learning.serialization import shard_range
from orchestrator.runtime.learning.shared_weights import PACKED
from orchestrator.runtime.optimizers.first_order import Tensors


@dataclass(frozen=True)
class Layout:
    entries: Mapping[str, Entry]
    packed: Index  # the parameters in the packed vector, in its order
    shard: int
    shards: int

    def parameters(self, parts: Tensors) -> Tensors:
        """Views. They have their shapes only on a lone server, and a shard lacks those of which it has no number."""
        views = {name: part for name, part in parts.items() if name != PACKED}
        if PACKED in parts:
            own, start = shard_range(self.entries[PACKED][2][0], self.shard, self.shards), 0
            for name, _, shape in self.packed:
                stop = start + math.prod(shape)
                views[name] = parts[PACKED][max(0, start - own.start) : max(0, stop - own.start)]
                start = stop
        if self.shards > 1:
            return {name: view for name, view in views.items() if len(view)}
        shapes = {name: shape for name, _, shape in (*self.entries.values(), *self.packed)}
        return {name: view.view(shapes[name]) for name, view in views.items()}
