"""How many rows the participants get, for `plan`."""

from collections import Counter
from dataclasses import dataclass

from orchestrator.compiler.build import Checked
from orchestrator.compiler.experiment.holders import shares_by_group
from orchestrator.domain.experiment import split_text
from orchestrator.protocol.partitions import LONE_WORKERS
from orchestrator.wording import Extent, count


@dataclass(frozen=True)
class ShareSizes:
    phase: str
    group: str | None  # None for lone workers
    split: str
    participants: int
    rows: Extent
    held_out: Extent | None

    def describe(self) -> str:
        who = f"{count(self.participants, 'participant')} of {self.group}" if self.group else "lone workers"
        held_out = f" Held out: {self.held_out}." if self.held_out else ""
        return f"In {self.phase}, the split among {who} is {self.split}. Rows to train on: {self.rows}.{held_out}"


def share_sizes(checked: Checked) -> list[ShareSizes]:
    """Of the phases whose data could be read."""
    found = []
    read = {phase for phase, _ in checked.feeds}
    for phase in checked.experiment.phases if checked.experiment else ():
        if phase.name not in read:
            continue
        for name, shares in shares_by_group(checked.cluster, phase).items():
            rows: Counter[int] = Counter()
            for share in shares:
                rows[share.participant] += len(share.trained)
            held_out = Extent.of(len(share.held_out) for share in shares) if phase.participant_holdout else None
            group = None if name == LONE_WORKERS else name
            split = split_text(phase.data.split)
            found.append(ShareSizes(phase.name, group, split, len(rows), Extent.of(rows.values()), held_out))
    return found
