"""What is declared for the type checker is what the code really makes."""

import json
import random

import numpy as np

from orchestrator.compiler.output.torch_module import generate_module
from orchestrator.domain import tensor_names
from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.generator_states import GeneratorStates
from orchestrator.statistics.moments import Statistics, measure
from tests.support.specs import resolve


def test_the_fitted_buffers_of_a_generated_module_have_the_declared_names(workspace, torch):
    from orchestrator.runtime.learning.generated_module import parts_of, unscaling_of
    from orchestrator.runtime.learning.initial import new_module

    layers = [{"type": "scaling", "size": 2}, 4, 1, {"type": "unscaling"}, {"type": "bounding"}]
    model = resolve(workspace, {"type": "approximation", "layers": layers})
    names = {}
    exec(generate_module(model), names)
    rows = np.array([[1, 2, 10], [3, 6, 30]], "f4")
    fit = Statistics(measure([rows], width=3, classes=0), features=2).fit(model)
    module = new_module(names["Model"], model, "0", fit)
    buffers = {name: buffer.tolist() for name, buffer in module.named_buffers()}
    assert len(buffers) == 6
    assert buffers == fit["buffers"] and all(name.startswith(tensor_names.FITTED) for name in buffers)
    assert (buffers[tensor_names.BOUND_LOW], buffers[tensor_names.BOUND_HIGH]) == ([10], [30])
    features, parts = torch.tensor(rows[:, :2]), parts_of(module)
    assert torch.equal(parts.head(parts.body(features)), module(features))
    assert unscaling_of(module).invert(torch.tensor([[10.0], [30.0]])).tolist() == [[-1], [1]]


def test_the_generators_go_on_as_before_after_their_states_were_json(torch):
    from orchestrator.runtime.learning import random_state

    def draw():
        return random.gauss(0, 1), np.random.normal(), torch.rand(1).item()

    random_state.reseed("a")
    draw()  # Python and NumPy now each hold a spare normal deviate.
    own, others = random_state.capture("cpu", everything=True)
    saved = json.loads(json.dumps(to_json(others)))
    expected = [draw(), draw()]
    random_state.restore(own, from_json(GeneratorStates, saved))
    assert [draw(), draw()] == expected
