"""Bring some of a team to the point where they can start: their lanes, then their orders, then their weights."""

from orchestrator.domain.tensor_names import OWN_MODULE
from orchestrator.protocol import reports
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.orders import StartingWeights
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.streaming import OpenLanes, StartLanes
from orchestrator.protocol.tensor_files import pack, unpack
from orchestrator.runtime.server.orders import TeamOrders
from orchestrator.runtime.transport.roles import Leadership


class Preparation:
    def __init__(
        self,
        leadership: Leadership,
        orders: TeamOrders,
        states: dict[str, MemberState | None],
        is_late: bool = False,
        measured: Fit | None = None,
    ) -> None:
        """`states` has the members, all of one generation. Unless they are late, their servers start with them."""
        self._leadership, self._orders, self._states = leadership, orders, states
        self._is_late = is_late
        self.measured = measured  # what the members have measured of the rows that their hooks give
        self._servers = () if is_late else orders.team.servers
        self._lanes = orders.lanes(states, is_late)
        self._generation = leadership.generation_of(next(iter(states)))
        self._unopened = set(self._lanes)
        self._inventories: dict[str, reports.Inventory] = {}
        self._unready = {*states, *self._servers}
        for source, lanes in self._lanes.items():
            leadership.send(source, OpenLanes(self._generation, tuple(lanes)))
        if is_late:  # It has nobody to wait for.
            self.start_lanes()
        if not self._unopened:
            self._send_orders()

    @property
    def is_done(self) -> bool:
        return not self._unready

    def on_report(self, sender: str, report: reports.Report) -> None:
        if isinstance(report, reports.LanesOpened) and report.generation == self._generation:
            self._unopened.remove(sender)
            if not self._unopened:
                self._send_orders()
        elif isinstance(report, reports.Inventory):
            self._inventories[sender] = report
            if len(self._inventories) == len(self._states):
                self._send_weights()
        elif isinstance(report, reports.Ready):
            self._unready.remove(sender)
            self.measured = self.measured or report.loss_statistics

    def start_lanes(self) -> None:
        for source, lanes in self._lanes.items():
            self._leadership.send(source, StartLanes(tuple(name for lane in lanes for name in lane.positions)))

    def _send_orders(self) -> None:
        orders = self._orders
        for name, state in self._states.items():
            order = orders.for_member(name, state, self._is_late, self.measured)
            self._leadership.send(name, order, orders.state_file(name))
        for name in self._servers:
            self._leadership.send(name, orders.for_server(name), orders.state_file(name))

    def _send_weights(self) -> None:
        for name, inventory in self._inventories.items():
            if inventory.lacks_weights:
                self._leadership.send(name, StartingWeights(), self._weights_for(inventory))

    def _weights_for(self, inventory: reports.Inventory) -> bytes:
        """A stage of a pipeline gets all but what the other stages hold."""
        if inventory.held_names is None:
            return self._orders.weights
        held = {name for each in self._inventories.values() for name in each.held_names or ()}
        others = held.difference(inventory.held_names)
        tensors, _ = unpack(self._orders.weights)
        return pack({name: each for name, each in tensors.items() if others.isdisjoint((name, OWN_MODULE + name))})
