"""Whether a run that is called ok has the right results. Each function yields what is wrong, in words."""

import csv

import torch
from safetensors.torch import load

from testbed.soak.experiment import MIN_MEMBERS, OPEN_FEDAVG, OPEN_GROUPS, PREDICTED_ROWS, STRICT_GROUPS, table
from testbed.soak.replay import present_members, replay

# Rounding moves a weight by less. One update that is wrongly in or out moves some weight by much more.
TOLERANCE = 1e-5
CONFIDENCE_TOLERANCE = 1e-3  # the predictions' file has few digits


def wrong_results(result, reference):
    """Open groups are compared with a replay of the record, and strict ones with the undisturbed `reference` run."""
    for group in trained_in(result, OPEN_GROUPS):
        yield from _check_open_group(result, group)
    for group in trained_in(result, STRICT_GROUPS):
        if missed := missed_rounds(result, group):
            yield f"{group.name} has no min_members, but went on without {missed}"
        if _weights_file(result, group) != _weights_file(reference, group):
            yield f"{group.name} does not have the weights of the undisturbed run"


def needless_rollbacks(scenario, steps, undisturbed_steps):
    for group in filter(scenario.spares, STRICT_GROUPS):
        if group.phase not in scenario.phases:
            continue
        for member in group.members:
            if steps.get(member) != undisturbed_steps[member]:
                yield (
                    f"no fault touched {group.name}, but {member} took {steps.get(member)} steps "
                    f"in place of {undisturbed_steps[member]}"
                )


def trained_in(result, groups):
    phases = {phase["name"] for phase in result.record["phases"]}
    return [group for group in groups if group.phase in phases]


def missed_rounds(result, group):
    return _group_record(result, group).get("missed", {})


def _check_open_group(result, group):
    missed = missed_rounds(result, group)
    if (rounds := _group_record(result, group)["rounds"]) != group.rounds:
        yield f"{group.name} had {rounds} rounds in place of {group.rounds}"
    thin = [n for n in range(1, group.rounds + 1) if len(present_members(group, missed, n)) < MIN_MEMBERS]
    if thin:
        yield f"{group.name} had fewer than min_members in rounds {thin}, with missed = {missed}"
        return
    expected, weights = replay(group, missed), load(_weights_file(result, group))
    distance = max((weights[f"body.net.{name}"] - x).abs().max().item() for name, x in expected.state_dict().items())
    if not distance <= TOLERANCE:
        yield f"{group.name} is {distance:.2g} away from the replay, with missed = {missed}"
    elif group is OPEN_FEDAVG:
        yield from _check_predictions(result, expected)


def _check_predictions(result, module):
    """A member that comes back must predict with the final weights, not with those that it left with."""
    with (result.folder / "predictions/test.csv").open() as file:
        lines = list(csv.DictReader(file))
    rows = sorted(int(line["row"]) for line in lines)
    if rows != list(PREDICTED_ROWS):
        yield f"the predictions have {len(rows)} lines for {len(set(rows))} of the {len(PREDICTED_ROWS)} rows"
    confidences = module(torch.from_numpy(table()[:, :-1])).softmax(dim=1).amax(dim=1).tolist()
    stale = {
        line["worker"]
        for line in lines
        if abs(float(line["confidence"]) - confidences[int(line["row"])]) > CONFIDENCE_TOLERANCE
    }
    if stale:
        yield f"{sorted(stale)} did not predict with the final weights"


def _group_record(result, group):
    [phase] = [phase for phase in result.record["phases"] if phase["name"] == group.phase]
    return phase["groups"][group.name]


def _weights_file(result, group):
    return (result.folder / f"weights/{group.name}.safetensors").read_bytes()
