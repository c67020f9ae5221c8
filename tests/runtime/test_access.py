"""Each certificate is bound to what it may do. Every cluster here is the test's own, on loopback."""

import contextlib
import itertools
import shutil
import socket
import ssl
import struct
import tarfile
import time
import urllib.request
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.release import builder
from orchestrator.compiler.release.access import AccessLists
from orchestrator.compiler.routes import Network
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.errors import DeployError
from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.diagnosis import Diagnosis
from orchestrator.runtime.transport.window import LAST, WANTS_ACK, Kind
from testbed.ring import BackgroundRun
from tests.support.experiments import plan_experiment, running, stream
from tests.support.mid_phase import MidPhaseGate
from tests.support.party import Party, port_of
from tests.support.workspace import ROOT, digits_spec, unique_name, wait_until

HEADER = struct.Struct("!BQQII")


def small_spec(*devices):
    """A source on each device, behind the hub's router."""
    sources = {f"s_{name}": {"device": name} for name in devices}
    return {"name": unique_name(), "devices": {name: {} for name in ("hub", *devices)}, "sources": sources}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """r1 on the hub dials r3, and r2 dials r1. `far` is behind r2, and the other devices dial r1."""
    spec = small_spec("a", "b", "metrics-client", "edge", "far", "side")
    spec["main_server"] = {"router": "r1"}
    spec["routers"] = {
        "r1": {"device": "hub", "links": ["r3"]},
        "r2": {"device": "edge", "links": ["r1"]},
        "r3": {"device": "side"},
    }
    for name, source in spec["sources"].items():
        source["router"] = {"s_edge": "r2", "s_far": "r2", "s_side": "r3"}.get(name, "r1")
    spec["clients"] = {"c": {"device": "b", "router": "r1", "workers": {"w": "mlp"}}}
    spec["models"] = {"mlp": {"type": "classification", "layers": "64,10"}}
    yield from running(tmp_path_factory, spec)


@pytest.fixture
def party():
    with contextlib.ExitStack() as made:
        yield lambda *given, **options: made.enter_context(contextlib.closing(Party(*given, **options)))


def keys_folder(workspace):
    return workspace.folder / ".deploy" / workspace.spec["name"] / "keys"


def copy_of_key(workspace, device):
    tls = workspace.slot(device) / "current/tls"
    return workspace.write(f"{device}.pem", (tls / "device.key").read_text() + (tls / "device.pem").read_text())


def scrape(workspace, entity, authority, credentials):
    context = ssl.create_default_context(cafile=authority)
    context.load_cert_chain(credentials)
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=context), urllib.request.ProxyHandler({}))
    with opener.open(f"https://127.0.0.1:{port_of(workspace, entity)}/metrics", timeout=10) as reply:
        return reply.read().decode()


def all_ready(workspace):
    return all(each.state == "ready" for each in workspace.entities().values())


@pytest.mark.parametrize("mode", ["client", "peer", "router"])
def test_the_scrapers_certificate_only_scrapes(shared, party, mode):
    keys = keys_folder(shared)
    assert "deploy_bytes_received" in scrape(shared, "s_a", keys / "ca.pem", keys / "metrics-client.pem")
    assert not party(shared, keys / "metrics-client.pem", "r1", mode).has_joined
    assert party(shared, copy_of_key(shared, "metrics-client"), "r1", mode).has_joined


@pytest.mark.parametrize("device", ["a", "metrics-client"])
def test_a_devices_certificate_does_not_scrape(shared, device):
    with pytest.raises(OSError):
        scrape(shared, "s_b", keys_folder(shared) / "ca.pem", copy_of_key(shared, device))


def test_certificates_that_the_first_release_handed_out_scrape_and_no_longer_join(workspace, party):
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(workspace.folder / "old", filter="data")
    old = workspace.folder / "old/project/.deploy/stored/keys"
    workspace.save(small_spec("box"))
    shutil.copytree(old, keys_folder(workspace))
    workspace.project().up()
    assert (keys_folder(workspace) / "ca.pem").read_bytes() == (old / "ca.pem").read_bytes()
    assert "deploy_bytes_received" in scrape(workspace, "s_box", old / "ca.pem", old / "metrics-client.pem")
    assert not party(workspace, old / "metrics-client.pem", "router").has_joined
    assert not party(workspace, old / "devices/box@127.0.0.1.pem", "router").has_joined
    assert workspace.changes() == {}


@pytest.mark.parametrize("mode", ["client", "peer", "router"])
def test_a_device_sends_only_under_its_own_names(shared, party, mode):
    listener, sender = party(shared, "far", "r2").subscribe("to/s_far/*"), party(shared, "b", "r1", mode)
    sender.reach(listener, "to/s_far/w")
    for name in ("mainServer", "s_a", "s_edge", "c", "unknown", "*", "**", "s_$*", "w/mainServer"):
        sender.put(f"to/s_far/{name}")
    sender.put("to/*/w"), sender.put("**")
    sender.reach(listener, "to/s_far/s_b")
    assert listener.keys_heard() == {"to/s_far/w", "to/s_far/s_b"}


@pytest.mark.parametrize("mode", ["client", "peer", "router"])
def test_a_device_receives_only_what_is_addressed_to_it(shared, party, mode):
    listener = party(shared, "a", "r1", mode).subscribe("**", "to/*/*", "to/w/*", "to/w/mainServer", "to/s_a/*")
    sender, addressee = party(shared, "hub", "r1"), party(shared, "b", "r1").subscribe("to/w/*")
    sender.reach(listener, "to/s_a/mainServer")
    sender.reach(addressee, "to/w/mainServer")
    sender.reach(listener, "to/s_a/mainServer")
    assert listener.keys_heard() == {"to/s_a/mainServer"}


def test_a_device_gets_through_only_to_the_routers_that_it_dials(shared, party):
    assert not party(shared, "a", "r2").has_joined
    assert not party(shared, "far", "r1").has_joined


@pytest.mark.parametrize("mode", ["client", "router"])
def test_a_routers_device_stands_only_for_those_behind_it(shared, party, mode):
    listener = party(shared, "a", "r1").subscribe("to/s_a/*")
    edge = party(shared, "edge", "r1", mode).subscribe("**", "to/s_a/*", "to/s_far/*")
    hub = party(shared, "hub", "r1")
    hub.reach(edge, "to/s_far/mainServer")
    hub.reach(listener, "to/s_a/apiServer")
    edge.reach(listener, "to/s_a/s_far")
    for name in ("mainServer", "w", "s_side", "*"):
        edge.put(f"to/s_a/{name}")
    edge.reach(listener, "to/s_a/s_edge")
    hub.reach(edge, "to/s_far/mainServer")
    assert listener.keys_heard() == {"to/s_a/apiServer", "to/s_a/s_far", "to/s_a/s_edge"}
    assert edge.keys_heard() == {"to/s_far/mainServer"}


def test_not_even_the_hub_stands_for_those_that_only_another_router_reaches(shared, party):
    far = party(shared, "far", "r2").subscribe("to/s_far/*")
    hub = party(shared, "hub", "r2", "router").subscribe("**", "to/s_far/*", "to/w/*")
    edge = party(shared, "edge", "r2")
    hub.reach(far, "to/s_far/w")
    hub.put("to/s_far/s_edge", b"forged")
    hub.reach(far, "to/s_far/w")
    edge.reach(far, "to/s_far/s_edge")
    edge.reach(hub, "to/w/s_edge")
    assert b"forged" not in [payload for _, payload in far.heard]
    assert hub.keys_heard() == {"to/w/s_edge"}


@pytest.mark.parametrize(("device", "dials", "poses_as"), [("far", "r2", "r1"), ("a", "r1", "r3"), ("a", "r1", "r2")])
def test_a_routers_id_does_not_give_a_device_that_routers_link(shared, party, device, dials, poses_as):
    wait_until(lambda: all_ready(shared))
    assert not party(shared, device, dials, "router", poses_as).has_joined


def test_only_the_main_server_gives_work_and_ends_it(shared, party):
    def frame(kind, conversation, number=0, value=0, body=b""):
        return HEADER.pack(kind, conversation, number, value, 0) + body

    def answers(of, kind):
        return {HEADER.unpack_from(raw)[1] for _, raw in of.heard if raw[0] == kind}

    def leads(conversation):
        hub.put("to/s_a/mainServer", frame(Kind.PING, conversation, 1, 30, b"\0"))
        return conversation in answers(hub, Kind.PONG)

    hub, member = party(shared, "hub", "r1").subscribe("to/mainServer/*"), party(shared, "b", "r1").subscribe("to/w/*")
    number = time.time_ns()
    wait_until(lambda: leads(number))
    member.put("to/s_a/w", b"short")
    member.put("to/s_a/w", frame(Kind.PING, number + 1, 1, 30, b"\0"))
    member.put("to/s_a/w", frame(Kind.END, number))
    member.put("to/s_a/w", frame(Kind.DATA, number, 0, LAST | WANTS_ACK, b'["Order", "SourceOrder", {}]\n'))
    wait_until(lambda: answers(member, Kind.ACK) == {number})
    assert not answers(member, Kind.PONG)
    wait_until(lambda: "a SourceOrder from w was dropped" in shared.cli("logs", "--only", "s_a").stdout)
    hub.put("to/s_a/mainServer", frame(Kind.END, number))


def test_a_device_that_takes_a_routers_address_is_told_nothing(workspace, party):
    workspace.save(small_spec("a", "b")).project().up()
    port, keys = port_of(workspace, "router"), keys_folder(workspace)
    workspace.project().down(only=["router", "s_b", "mainServer", "apiServer"])

    def has_heard():
        counted = scrape(workspace, "s_a", keys / "ca.pem", keys / "metrics-client.pem")
        return 'deploy_messages_received_total{endpoint="s_a"} 0.0' not in counted

    ping = HEADER.pack(Kind.PING, time.time_ns(), 1, 30, 0) + b"\0"
    impostor = party(workspace, "b", None, "router", "router", listens=port).subscribe("**")
    wait_until(impostor.links)
    for _ in range(20):
        impostor.put("to/s_a/mainServer", ping)
        assert not has_heard()
    assert not impostor.heard
    impostor.close()
    own = party(workspace, "hub", None, "router", "router", listens=port).subscribe("**")
    wait_until(lambda: own.put("to/s_a/mainServer", ping) or own.heard)


def test_a_router_that_answers_under_anothers_id_does_not_get_its_link(workspace, party):
    spec = small_spec("a", "b") | {"main_server": {"router": "r1"}}
    spec["routers"] = {"r1": {"device": "hub", "links": ["r2", "r3"]}, "r2": {"device": "a"}, "r3": {"device": "b"}}
    spec["sources"]["s_a"]["router"], spec["sources"]["s_b"]["router"] = "r2", "r3"
    workspace.save(spec).project().up()
    port = port_of(workspace, "r3")
    workspace.project().down(only=["b"])
    impostor = party(workspace, "b", None, "router", "r2", listens=port)
    wait_until(lambda: impostor.links_made() >= 3)  # r1 would not dial again if it had kept one


def test_a_device_is_admitted_and_shut_out_without_a_restart(workspace, party):
    project = workspace.save(small_spec("a")).project()
    project.up()
    pids = workspace.pids()
    workspace.spec = small_spec("a", "b") | {"name": workspace.spec["name"]}
    changes = workspace.save().changes()
    assert {entity for _, entity, _ in changes} == {None, "s_b"}
    assert "router will reload whom to admit" in changes["hub", None, "push"]
    project.up()
    assert all_ready(workspace) and pids.items() < workspace.pids().items()
    listener, key = party(workspace, "b", "router"), copy_of_key(workspace, "b")
    assert listener.has_joined

    del workspace.spec["devices"]["b"], workspace.spec["sources"]["s_b"]
    workspace.save().project().up()
    assert all_ready(workspace) and workspace.pids() == pids and workspace.changes() == {}
    assert not listener.links() and not party(workspace, key, "router").has_joined


def test_a_device_that_is_left_out_is_shut_out_until_it_is_back(workspace, party):
    project = workspace.save(small_spec("a", "b")).project()
    project.up()
    pids = workspace.pids()
    project.up(without=["b"])
    hub, a = party(workspace, "hub", "router"), party(workspace, "a", "router").subscribe("to/s_a/*")
    left_out = party(workspace, "b", "router").subscribe("**", "to/s_b/*")
    for _ in range(20):
        left_out.put("to/s_a/s_b"), hub.put("to/s_b/mainServer")
        hub.reach(a, "to/s_a/mainServer")
    assert not left_out.heard and a.keys_heard() == {"to/s_a/mainServer"}
    project.up()
    party(workspace, "b", "router").reach(party(workspace, "a", "router").subscribe("to/s_a/*"), "to/s_a/s_b")
    assert all_ready(workspace) and workspace.pids() == pids


def test_asking_why_a_slow_router_does_not_answer_leaves_it_one_handshake_to_do(shared):
    host = Host.load((shared.slot("a") / "current").resolve(), shared.spec["name"], "s_a")
    with socket.create_server(("127.0.0.1", 0)) as slow:
        diagnosis = Diagnosis(replace(host, links={"r1": slow.getsockname()}, crowd=200))
        for _ in range(3):
            assert diagnosis.trouble(None).endswith("is down: no answer")
        slow.setblocking(False)
        slow.accept()[0].close()
        with pytest.raises(BlockingIOError):
            slow.accept()


def test_a_new_machine_under_a_lost_ones_name_voids_its_certificate(workspace, party):
    project = workspace.save(small_spec("a", "b")).project()
    project.up()
    lost, pids = copy_of_key(workspace, "b"), workspace.pids()
    project.down(only=["b"], purge=True), project.up()
    assert not party(workspace, lost, "router").has_joined and party(workspace, "b", "router").has_joined
    assert {name for name, pid in workspace.pids().items() if pid != pids[name]} == {"s_b"}


def test_a_router_goes_back_to_its_earlier_list_when_a_release_is_taken_back(workspace, party):
    workspace.save(small_spec("a", "b")).project().up()
    del workspace.spec["sources"]["s_b"]
    current = workspace.slot("hub") / "current"
    earlier = current.readlink()
    workspace.save().project().up()
    key = next(keys_folder(workspace).glob("devices/b@*"))
    assert not party(workspace, key, "router").has_joined
    draft = current.with_name("draft")
    draft.symlink_to(earlier), draft.replace(current)  # as the agent does by itself, with nobody asking the router
    wait_until(lambda: party(workspace, key, "router").has_joined)


def test_a_device_that_its_router_has_not_heard_of_says_so(workspace):
    workspace.save(small_spec("a")).project().up()
    workspace.save(small_spec("a", "b") | {"name": workspace.spec["name"]})
    with pytest.raises(DeployError, match=r"s_b is not ready: its link to router .* does not admit this device"):
        workspace.project().up(only=["b"], timeout=5)
    workspace.project().up(only=["hub"]), workspace.project().up(only=["b"])
    assert all_ready(workspace)


def test_a_run_goes_on_undisturbed_while_a_device_and_a_worker_are_added(workspace):
    spec = workspace.with_digits(digits_spec(epochs=4)).spec
    gate = MidPhaseGate(workspace, "train").install()
    project = workspace.project()
    project.up()
    pids = workspace.pids()
    with gate.holding(lambda: BackgroundRun(workspace.project)) as run:
        spec["devices"]["new"] = {}
        spec["clients"]["added"] = {"device": "new", "router": "r2", "workers": {"extra": "mlp"}}
        workspace.save().project().up(only=["new", "r1", "r2"])
    assert run.result().ok
    assert project.runs()[0].phases[0].attempts == 1 and pids.items() < workspace.pids().items()
    assert plan_experiment(workspace, {"streams": [stream("s1", "extra")]}).project().run().ok

    spec["clients"]["late"] = {"device": "edge2", "router": "r2", "workers": {"unheard": "mlp"}}
    with pytest.raises(DeployError, match="late is not ready"):
        workspace.save().project().up(only=["late"], timeout=5, rollback=False)
    with pytest.raises(DeployError, match=r"(?s)Run `deploy up` first.*admits other"):
        project.run()


def test_two_routers_that_name_each_other_share_one_link(workspace, party):
    spec = small_spec("a") | {"main_server": {"router": "r1"}}
    spec["routers"] = {"r1": {"device": "hub", "links": ["r2"]}, "r2": {"device": "a", "links": ["r1"]}}
    spec["sources"]["s_a"]["router"] = "r2"
    workspace.save(spec).project().up()
    party(workspace, "hub", "r1").reach(party(workspace, "a", "r2").subscribe("to/s_a/*"), "to/s_a/mainServer")


def test_more_devices_than_a_router_can_admit_are_refused(workspace, monkeypatch):
    monkeypatch.setattr(builder, "MAX_ADMITTED_DEVICES", 2)
    [(device, cause)] = workspace.save(small_spec("a", "b")).project().plan().obstacles
    assert device == "hub" and "3 devices dial router" in cause


@given(st.data(), st.integers(1, 6))
def test_a_grant_has_exactly_the_names_whose_traffic_can_come_through_that_device(data, count):
    routers, devices = [f"r{n}" for n in range(count)], st.sampled_from("pqrst")

    def some(choices):
        return tuple(data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=2, unique=True)))

    entities = [
        Entity(x, "router", data.draw(devices), 0, some(routers[:n]) if n else ()) for n, x in enumerate(routers)
    ]
    leaves = [Entity(name, "source", data.draw(devices), 0, some(routers)) for name in (MAIN_SERVER, *"abcd")]
    linked = {frozenset((each.name, other)) for each in entities for other in each.routers}
    lists = AccessLists(Network(Topology("", {}, {each.name: each for each in entities + leaves})))
    for router in routers:
        expected = {(leaf.device, leaf.name) for leaf in leaves if router in leaf.routers}
        for neighbour in (each for each in entities if {router, each.name} in linked):
            reached = {neighbour.name}
            for _, pair in itertools.product(routers, linked):
                if pair & reached and router not in pair:
                    reached |= pair
            expected |= {(neighbour.device, leaf.name) for leaf in leaves if reached & {*leaf.routers}}
        grants = itertools.product(lists.of(router).grants, leaves)
        assert {(x.device, leaf.name) for x, leaf in grants if (leaf.name in x.names) != x.is_inverted} == expected
