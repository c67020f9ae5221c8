import itertools
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.routes import Network
from orchestrator.diagrams.canvas import width_of
from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from tests.support.workspace import digits_spec


@pytest.fixture
def large(workspace):
    """14 devices on a ring of 6 routers with a chord."""
    spec = digits_spec() | {"devices": {"hub": {}, "edge": {"count": 13}}}
    spec["routers"] = {f"r{n}": {"device": f"edge{n}", "links": [f"r{n % 6 + 1}"]} for n in range(1, 7)}
    spec["routers"]["r2"]["links"].append("r5")
    spec["clients"] = {
        f"c{n}": {"device": f"edge{n}", "router": f"r{max(2, n % 7)}", "workers": {f"w{n}": "mlp"}}
        for n in range(1, 14)
    }
    spec["groups"]["fed"]["members"] = [f"w{n}" for n in range(1, 14)]
    for phase in spec["experiment"]["phases"]:
        phase["streams"][0]["workers"] = ["fed"]
    return workspace.with_digits(spec)


def test_the_terminal_picture_shows_every_entity_and_route(large):
    text = large.cli("graph").stdout
    assert all(re.search(rf"c{n} +client +edge{n} .* w{n}\b", text) for n in range(1, 14))
    assert re.search(r"s1 → r1 → r2 → r3 → c3 \(w3\), c10 \(w10\) +train, test", text)
    assert "s1 → r1 → r6 → c6 (w6), c13 (w13)" in text and max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("model", [[], ["--model", "mlp"]])
def test_no_two_texts_of_an_svg_overlap(large, model):
    large.cli("graph", "--out", "picture.svg", *model)
    root = ElementTree.parse(large.folder / "picture.svg").getroot()
    spans = []
    for text in root.iterfind(".//{*}text"):
        width, x = width_of(text.text or "") * int(text.get("font-size")) / 12, int(text.get("x"))
        left = x - width if text.get("text-anchor") else x
        spans.append((left, left + width, int(text.get("y"))))
    assert len(spans) > 10 and max(right for _, right, _ in spans) < int(root.get("width")) <= 1100
    assert not [
        (a, b) for a, b in itertools.combinations(spans, 2) if abs(a[2] - b[2]) < 12 and a[0] < b[1] and b[0] < a[1]
    ]


def test_mermaid_has_each_link_once(large):
    text = large.project().graph(format="mermaid")
    assert (text.count("subgraph"), text.count(" === "), text.count(" --- ")) == (14, 7, 16)


def test_a_model_shows_shapes_and_parameters_and_a_users_text_stays_text(workspace):
    spec = digits_spec()
    spec["models"]["odd"] = {"type": "nn", "torchscript": '<b>"]-->&.pt'}
    project = workspace.with_digits(spec).project()
    assert re.search(r"dense +relu +64 +4,160", project.graph(model="mlp")) and "4,810 parameters" in project.graph(
        model="mlp"
    )
    assert '<b>"]-->&.pt' in "".join(ElementTree.fromstring(project.graph(model="odd", format="svg")).itertext())
    assert "<b>" not in project.graph(model="odd", format="mermaid")
    assert "did you mean 'mlp'" in workspace.cli("graph", "--model", "mpl", code=2).stderr


def test_plan_points_out_the_routers_with_no_way_round(workspace):
    assert "Losing the router r2 would cut off c1, c2." in workspace.with_digits().cli("plan").stdout
    for entity in (workspace.spec["main_server"], workspace.spec["sources"]["s1"], workspace.spec["clients"]["c"]):
        entity["router"] = ["r1", "r2"]
    assert workspace.save().json("plan")["weak_points"] == []


@given(st.data(), st.integers(1, 7))
def test_weak_points_are_those_found_by_removing_each_router(data, count):
    names = [f"r{n}" for n in range(count)]

    def some(choices):
        return tuple(data.draw(st.lists(st.sampled_from(choices), min_size=1, max_size=2, unique=True)))

    entities = [Entity(name, "router", "", 0, some(names[:n]) if n else ()) for n, name in enumerate(names)]
    entities += [Entity(name, "client", "", 0, some(names)) for name in (MAIN_SERVER, "a", "b")]
    expected = {}
    for lost in names:
        reached = set([home for home in entities[count].routers if home != lost][:1])
        for _, router in itertools.product(names, entities[:count]):
            for pair in ({router.name, other} for other in router.routers):
                reached |= pair if pair & reached and lost not in pair else set()
        cut = {*names} - reached - {lost} | {each.name for each in entities[-2:] if not reached & {*each.routers}}
        expected |= {lost: cut} if cut else {}
    points = Network(Topology("", {}, {each.name: each for each in entities})).weak_points()
    assert {each.router: set(each.cut_off) for each in points} == expected
