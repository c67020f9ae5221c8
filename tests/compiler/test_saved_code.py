"""A saved model is built by the code that was saved with it."""

import runpy
import sys

import pytest

from tests.support.experiments import one_device

FACTORY = """
from torch import nn
from {module} import SLOPE

def build():
    return nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(SLOPE))
"""


@pytest.mark.parametrize("module", ["slopes", "settings.slopes"])
def test_two_models_with_other_code_of_one_name_load_in_one_process(make_workspace, torch, monkeypatch, module):
    monkeypatch.setattr(sys, "path", list(sys.path))
    slopes = []
    for slope in (0.25, 0.5):
        workspace = make_workspace()
        workspace.spec = one_device("two", {"m": {"type": "classification", "factory": "leaky:build"}}, {"w": "m"})
        workspace.write("leaky.py", FACTORY.format(module=module))
        workspace.write(module.replace(".", "/") + ".py", f"SLOPE = {slope}")
        workspace.save().project().compile(workspace.folder / "out")
        model = runpy.run_path(str(workspace.folder / "out/models/m.py"))["Model"]()
        slopes.append(model.body.net[1].negative_slope)
    assert slopes == [0.25, 0.5]
