"""Write down who gets which rows of the user's file, from the very pieces that the sources stream."""

import io
import itertools
import json
from collections import Counter

from orchestrator.compiler.build import Checked
from orchestrator.compiler.experiment.holders import Share, shares_by_group
from orchestrator.compiler.output.files import File
from orchestrator.datasets.cutting import Cutter
from orchestrator.datasets.pieces import class_indexes, id_indexes
from orchestrator.domain.codec import fields_to_json
from orchestrator.domain.experiment import Phase, split_text
from orchestrator.protocol.partitions import PARTITION_FORMAT, ParticipantRows, Partition, partition_file
from orchestrator.runs.pieces import Pieces


def partition_files(checked: Checked) -> dict[str, File]:
    """By their names in the run's folder. A group with `privacy` has none, since they tell its participants' labels."""
    private = checked.cluster.private_groups()
    files = {}
    assert checked.experiment
    for phase in checked.experiment.phases:
        for group, shares in shares_by_group(checked.cluster, phase).items():
            if group in private:
                continue
            table, partition = _describe(checked, phase, group, shares)
            files[partition_file(phase.name, group, ".csv")] = File.of(table)
            files[partition_file(phase.name, group, ".json")] = File.of(_as_json(partition))
    return files


def _describe(checked: Checked, phase: Phase, group: str, shares: list[Share]) -> tuple[bytes, Partition]:
    """The table of rows, and its summary."""
    assert checked.experiment
    seed = checked.experiment.rows_seed
    pieces = Pieces(checked, checked.experiment).by_key
    dataset = checked.feeds[phase.name, shares[0].source]
    cutter = Cutter(dataset, seed)
    keys = {share.source: f"{phase.name}/{share.source}" for share in shares}
    trained = {source: cutter.numbers(pieces[key].cut) for source, key in keys.items()}
    held_out = {source: cutter.numbers(own.cut) for source, key in keys.items() if (own := pieces.get(f"{key}/own"))}
    labels = class_indexes(dataset) if dataset.classes else None
    ids = id_indexes(dataset) if phase.data.split and phase.data.split.by else None
    table = io.BytesIO()
    table.write(b"participant,row,held_out\n")
    participants = []
    for number, own_shares in itertools.groupby(shares, lambda share: share.participant):
        rows: list[int] = []
        held: list[int] = []
        for share in own_shares:
            rows += trained[share.source][share.trained.start : share.trained.stop].tolist()
            if share.held_out:
                held += held_out[share.source][share.held_out.start : share.held_out.stop].tolist()
        table.writelines(b"%d,%d,0\n" % (number, row) for row in rows)
        table.writelines(b"%d,%d,1\n" % (number, row) for row in held)
        counts = Counter(() if labels is None else labels[rows].tolist())
        classes = {dataset.classes[index]: counts[index] for index in sorted(counts)}
        # A member that several streams feed has a value from each.
        value = None if ids is None else ", ".join(dataset.ids[index] for index in sorted(set(ids[rows].tolist())))
        participants.append(ParticipantRows(number, len(rows), len(held), classes, share.worker, value))
    split = split_text(phase.data.split)
    summary = Partition(
        PARTITION_FORMAT, phase.name, group, phase.data.path, split, seed, dataset.classes, participants
    )
    return table.getvalue(), summary


def _as_json(partition: Partition) -> bytes:
    """With a line for each participant."""
    text = json.dumps(fields_to_json(partition), ensure_ascii=False)
    return text.replace('{"participant": ', '\n{"participant": ').encode() + b"\n"
