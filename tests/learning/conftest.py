import pytest

from orchestrator.compiler.build import check
from orchestrator.datasets.pieces import PreparedData
from orchestrator.spec.load import load_cluster
from orchestrator.statistics.moments import Statistics, measure
from tests.support import reference
from tests.support.experiments import one_device, plan_experiment, stream


@pytest.fixture
def learn(workspace, torch):
    """Gives a learner for a model and the text of a table, and all its rows as one batch."""
    from orchestrator.runtime.learning.batch import from_rows
    from orchestrator.runtime.learning.initial import new_module
    from orchestrator.runtime.learning.learner import Learner

    def make(model, text):
        workspace.write("data.csv", text)
        workspace.spec = one_device("n", {"m": model})
        plan_experiment(workspace, {"streams": [stream("s1", "m")]}, data={"path": "data.csv"})
        workspace.project().compile(workspace.folder)
        checked = check(load_cluster(workspace.path))
        model, data = checked.cluster.models["m"], checked.experiment.data
        [rows] = PreparedData(next(iter(checked.feeds.values())), data, 0).piece(0, text.count("\n"), False)
        fit = Statistics(measure([rows], data.width, len(data.classes)), data.features).fit(model)
        module = new_module(reference.model_class(workspace.folder, "m"), model, "0", fit)
        return Learner(module, model, data, fit, "cpu"), from_rows(bytearray(rows), data)

    return make
