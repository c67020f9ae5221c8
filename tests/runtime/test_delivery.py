"""The loss-free window and the batch schedule, without a network."""

import heapq
import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.domain.schedule import RowOrders, Schedule, interleave
from orchestrator.runtime.transport.window import CHUNK, QUEUEING_SECONDS, RECEIVE_BUDGET, Kind, Receiver, Sender


def transfer(messages, random_state, loss=0.0, disorder=0.0, delay=0.05):
    """Returns what arrived, and how many data frames were sent."""
    sender, receiver, now = Sender(), Receiver(), 0.0
    wire = [frame for message in messages for frame in sender.push(b"h", message, 0, now)]
    arrived, sent = [], 0
    while not sender.is_idle:
        assert now < 50_000, "the transfer stalled"
        assert sum(len(frame.body) for frame in wire) <= RECEIVE_BUDGET + CHUNK or disorder
        frames, wire, now = wire, [], now + delay
        wire += sender.on_tick(now)
        sent += sum(frame.kind == Kind.DATA for frame in frames)
        for frame in frames:
            if random_state.random() < disorder:
                wire.append(frame)  # a copy arrives late
            if random_state.random() < loss:
                continue
            if frame.kind in (Kind.DATA, Kind.PROBE):
                if frame.kind == Kind.DATA and (message := receiver.on_data(frame)) is not None:
                    arrived.append(bytes(message[1:]))
                wire += filter(None, [receiver.reply(frame, RECEIVE_BUDGET)])
            else:
                wire += (sender.on_ack if frame.kind == Kind.ACK else sender.on_gap)(frame.number, frame.value, now)
    return arrived, sent


@given(
    st.lists(st.sampled_from([0, 10, CHUNK - 1, CHUNK, 5 * CHUNK + 1]), max_size=20),
    st.floats(0, 0.5),
    st.sampled_from([0, 0.2]),
    st.integers(),
)
def test_every_message_arrives_once_and_in_order_whatever_the_network_does(sizes, loss, disorder, seed):
    random_state = random.Random(seed)
    messages = [random_state.randbytes(size) for size in sizes]
    assert transfer(messages, random_state, loss, disorder)[0] == messages


def test_a_slow_link_gets_no_copies():
    messages = [bytes(CHUNK - 1)] * 50
    assert transfer(messages, random.Random(0), delay=3) == (messages, 50)


def test_a_large_message_never_exceeds_the_receivers_budget():
    message = bytes(20 << 20)
    assert transfer([message], random.Random(0))[0] == [message]


@given(st.sampled_from(["casting", "round_robin", "random"]), *[st.integers(1, 9)] * 3, st.booleans())
def test_each_row_is_scheduled_once_or_under_casting_once_for_each_worker(policy, targets, batches, epochs, shuffle):
    schedule = Schedule(policy, targets, 3 * batches - 1, 3, epochs, shuffle, "seed")
    lanes, orders = [list(schedule.lane(target)) for target in range(targets)], RowOrders(schedule)
    copies = targets if policy == "casting" else 1
    everything = {(epoch, row): copies for epoch in range(epochs) for row in range(schedule.rows)}
    assert Counter((slot.epoch, row) for lane in lanes for slot in lane for row in orders.rows(slot)) == everything
    assert [schedule.count(target) for target in range(targets)] == [len(set(lane)) for lane in lanes]
    if policy == "round_robin":
        assert all((slot.epoch * batches + slot.batch) % targets == slot.target for lane in lanes for slot in lane)


def test_sources_are_mixed_evenly():
    assert "".join(interleave({"a": 4, "b": 2, "c": 0})) == "aabaab"


def over_a_link(size, rate, round_trip, senders=1):
    """Each sender's message, over one ideal link. Returns the bytes a second, and the longest wait in its queue."""
    pairs = [(Sender(), Receiver()) for _ in range(senders)]
    arrivals, order, free, longest_queue, unfinished = [], itertools.count(), 0.0, 0.0, senders

    def transmit(pair, frames, now):
        nonlocal free, longest_queue
        for frame in frames:
            free = max(free, now) + len(frame.body) / rate
            longest_queue = max(longest_queue, free - now)
            heapq.heappush(arrivals, (free + round_trip / 2, next(order), pair, frame))

    for pair in pairs:
        transmit(pair, pair[0].push(b"h", bytes(size), 0, 0), 0)
    while unfinished:
        now, _, (sender, receiver), frame = heapq.heappop(arrivals)
        if frame.kind == Kind.ACK:
            transmit((sender, receiver), sender.on_ack(frame.number, frame.value, now), now)
            continue
        bare = frame._replace(body=b"")  # Only the timing counts, so the bytes are not copied.
        unfinished -= frame.kind == Kind.DATA and receiver.on_data(bare) is not None
        if answer := receiver.reply(frame, RECEIVE_BUDGET):
            heapq.heappush(arrivals, (now + round_trip / 2, next(order), (sender, receiver), answer))
    return senders * size / now, longest_queue


@pytest.mark.parametrize("round_trip", [0.001, 0.1, 0.25, 0.3, 0.6, 1.2])
@pytest.mark.parametrize("rate", [250e3, 1.25e6, 12.5e6])
def test_a_long_link_is_kept_busy_and_its_queue_short(rate, round_trip):
    reached, longest_queue = over_a_link(30 * RECEIVE_BUDGET, rate, round_trip)
    assert reached > 0.5 * min(rate, RECEIVE_BUDGET / round_trip)
    assert longest_queue < 1


@pytest.mark.parametrize(("rate", "senders"), [(50e3, 1), (1.25e6, 20), (1.25e6, 32)])
@pytest.mark.parametrize("round_trip", [0.001, 0.6])
def test_a_narrow_or_crowded_link_is_not_taken_for_a_long_one(rate, senders, round_trip):
    one_frame_each = senders * CHUNK / rate
    assert over_a_link(2_000_000, rate, round_trip, senders)[1] < one_frame_each + 2 * QUEUEING_SECONDS
