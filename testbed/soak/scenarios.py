"""What goes wrong in a run, drawn from its seed. No I/O here."""

import random
from dataclasses import dataclass, replace

from testbed.soak.experiment import CLIENT_OF, CLIENTS, DEVICES, GROUPS, OPEN_GROUPS, ROUTERS, SOURCES, SPARE_CLIENT

KINDS = ("several", "leaving", "flapping", "checkpoint", "several", "late", "one")
SPARE_DEVICE = "edge1"
# A member is left out after about 3 s, so faults end on both sides of that.
SHORT_SECONDS, LONG_SECONDS = (0.1, 3.2), (3.2, 4.5)
# A run cannot outlive these. It must say so, and go on when it is resumed.
FATAL = {("kill", "mainServer"), ("kill", "apiServer"), ("stop", "hub"), ("cut", "hub")}


@dataclass(frozen=True)
class Fault:
    action: str  # kill, freeze, stop or cut
    target: str  # an entity, a worker's own process, or a device
    delay: float = 0
    seconds: float | None = 0  # until it is restored; None is until the run has ended
    times: int = 1
    pause: float = 0  # between those times

    def __str__(self):
        words = [self.action, self.target]
        if self.action != "kill":
            words.append("for good" if self.seconds is None else f"for {self.seconds} s")
        if self.times > 1:
            words.append(f"{self.times} times, {self.pause} s apart")
        return " ".join(words)


@dataclass(frozen=True)
class Scenario:
    kind: str
    faults: tuple[Fault, ...]
    phase: str | None  # None strikes before the run starts
    progress: float = 0  # the share of the phase's batches that are done by then
    held_member: str | None = None  # the faults wait until it is in the middle of a checkpoint

    def __str__(self):
        when = f"{self.progress:.0%} into {self.phase}" if self.phase else "before the start"
        if self.held_member:
            when += f", while {self.held_member} saves"
        return f"{when}: {'; '.join(map(str, self.faults))}"

    @property
    def phases(self):
        """Those of the run. To keep it short, a training phase that no fault aims at is left out."""
        return {None: ("rounds", "steps", "test"), "rounds": ("rounds", "test"), "steps": ("steps",)}[self.phase]

    @property
    def is_fatal(self):
        return any((fault.action, fault.target) in FATAL for fault in self.faults)

    def spares(self, group):
        """Whether no process of the group is struck. Routers belong to no group."""
        workers = (*group.members, group.server)
        own = {*workers, *(CLIENT_OF[worker] for worker in workers), *group.sources, "mainServer", "apiServer"}
        return not any(fault.target in own or fault.target in DEVICES for fault in self.faults)


def draw_scenario(seed, number, on):
    """It depends on nothing else, so one run of many can be repeated alone."""
    return _Drawer(random.Random(f"{seed}/{number}"), on).scenario(KINDS[number % len(KINDS)])


class _Drawer:
    def __init__(self, generator, on):
        self._random = generator
        # Only on this machine can the soak reach a worker's process, and only a container can be stopped or cut off.
        self._is_local = on == "local"
        self._phase = generator.choice(["rounds", "rounds", "steps"])
        self._groups = [group for group in GROUPS if group.phase == self._phase]
        self._open_members = next(group.members for group in self._groups if group in OPEN_GROUPS)

    def scenario(self, kind):
        # Most faults come early, so that a member that was left out has rounds to rejoin.
        progress = round(self._random.triangular(0, 0.8, 0), 2)
        if kind == "late":
            seconds = self._random.choice([None, self._seconds(), 2 * self._seconds()])
            return Scenario(kind, (replace(self._departure(), seconds=seconds),), phase=None)
        if kind == "checkpoint" and self._is_local:
            return self._during_checkpoint(progress / 2)
        if kind == "leaving":
            faults = [self._departure(), *self._faults(self._random.randint(0, 2))]
        elif kind == "flapping":
            faults = [self._flapping(), *self._faults(self._random.randint(0, 1))]
        elif kind == "one":
            faults = self._faults(1)
        else:
            kind = "several"
            faults = self._faults(self._random.randint(2, 4))
        return Scenario(kind, _one_for_each_target(faults), self._phase, progress)

    def _during_checkpoint(self, progress):
        group = self._random.choice(self._groups)
        member = self._random.choice(group.members)
        involved = [member, member, CLIENT_OF[member], group.server, *group.members, "mainServer", "apiServer", "r1"]
        targets = self._random.sample(involved, self._random.randint(1, 2))
        faults = _one_for_each_target([self._fault_on(target) for target in targets])
        return Scenario("checkpoint", faults, self._phase, progress, member)

    def _departure(self):
        if not self._is_local:
            return Fault(self._random.choice(["stop", "cut"]), SPARE_DEVICE, seconds=None)
        target = self._random.choice([SPARE_CLIENT, self._random.choice(self._open_members)])
        return Fault("freeze", target, seconds=None)

    def _flapping(self):
        members = self._open_members if self._is_local else [SPARE_DEVICE]
        fault = self._fault_on(self._random.choice([*members, *members, *CLIENTS, "r3"]))
        return replace(fault, times=3, pause=round(self._random.uniform(0.2, 1.2), 1))

    def _faults(self, count):
        pools = [list(CLIENTS), SOURCES, ROUTERS, ["mainServer", "apiServer"]]
        weights = [3, 2, 2, 1]
        if self._is_local:
            pools += [[name for group in self._groups for name in group.members], [x.server for x in self._groups]]
            weights += [5, 2]
        else:
            pools.append(DEVICES)
            weights.append(7)
        faults = [self._fault_on(self._random.choice(pool)) for pool in self._random.choices(pools, weights, k=count)]
        delays = [self._random.choice([0, round(self._random.uniform(0, 1.5), 1)]) for _ in faults]
        return [replace(fault, delay=delay) for fault, delay in zip(faults, delays, strict=True)]

    def _fault_on(self, target):
        actions = ["stop", "cut"] if target in DEVICES else ["kill", "freeze"]
        return Fault(self._random.choice(actions), target, seconds=self._seconds())

    def _seconds(self):
        return round(self._random.uniform(*self._random.choice([SHORT_SECONDS, LONG_SECONDS])), 1)


def _one_for_each_target(faults):
    first = {}
    for fault in faults:
        first.setdefault(fault.target, fault)
    return tuple(first.values())
