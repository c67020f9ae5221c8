"""The layer grammar, shapes, and worker files. None of this needs PyTorch."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.domain.layers import parse_size
from orchestrator.errors import SpecError
from orchestrator.nerlnet.worker_model import write_model
from tests.support.drawn import models, reuses_folder
from tests.support.specs import resolve

MNIST = "28x28x1k5x5x1x6p0s1t1,28x28x6k2x2p0s2,14x14x6k4x4x6x12p0s1t0"
SERIES = "70x1x1k5x1x1x64p0s1t0,66x1x64k2x1p0s1"


def outline(model):
    return " ".join(f"{layer.type}:{'x'.join(map(str, layer.output))}" for layer in model.layers)


@pytest.mark.parametrize(
    ("kind", "layers", "expected"),
    [
        ("nn", "32,16,4,2,1", "scaling:32 dense:16 dense:4 dense:2 dense:1"),
        ("classification", "32,16,4,2,1", "scaling:32 dense:16 dense:4 dense:2 dense:1"),
        ("classification", "5,3", "scaling:5 dense:3 probabilistic:3"),
        ("autoencoder", "32,16,4,16,32", "scaling:32 dense:16 dense:4 dense:16 dense:32 unscaling:32"),
        ("nn", "128x128k3x3s2x2x1p1x1,4096,128,4", "conv:64x64x1 flatten:4096 dense:128 dense:4"),
        ("nn", f"{MNIST},1,32,10", "conv:28x28x6 pooling:14x14x6 conv:11x11x12 flatten:1452 dense:32 dense:10"),
        ("nn", f"{MNIST},32,10", "conv:28x28x6 pooling:14x14x6 conv:11x11x12 flatten:1452 dense:32 dense:10"),
        ("nn", f"{SERIES},65x1x64,9", "conv:66x1x64 pooling:65x1x64 flatten:4160 dense:9"),
        ("nn", "8x8x1k3x3x1x2s1,1", "conv:6x6x2 flatten:72 dense:1"),
        ("image_classification", "8x8k3s1p1,4", "scaling:8x8x1 conv:8x8x1 flatten:64 dense:4 probabilistic:4"),
        ("forecasting", "12x3,16,8,1", "scaling:12x1x3 lstm:16 dense:8 dense:1 unscaling:1"),
        ("text_generation", "6,16,50", "scaling:6 embedding:6x1x32 lstm:16 dense:50 probabilistic:50"),
    ],
)
def test_types_and_shapes_are_inferred(workspace, kind, layers, expected):
    assert outline(resolve(workspace, {"type": kind, "layers": layers})) == expected


def test_mappings_mean_what_the_size_string_does(workspace):
    mappings = [
        {"type": "conv", "input": "28x28x1", "size": 6, "kernel": 5, "padding": "same"},
        {"type": "Pooling", "kernel": "2x2"},
        {"type": "conv", "size": 12, "kernel": [4, 4], "function": "ReLU"},
        "flatten",
        32,
        {"type": "probabilistic", "size": 10},
    ]
    coded = {"layers": f"{MNIST},1,32,10", "layer_types": "2,4,2,9,3,5", "functions": "6,2,6,1,6,4"}
    model = resolve(workspace, {"type": "nn", "layers": mappings})
    assert model == resolve(workspace, {"type": "nn", **coded})
    assert model.parameters == 156 + 1164 + 1453 * 32 + 330
    written = write_model(model)
    assert [written[key] for key in ("layersSizes", "layerTypesList", "layers_functions")] == list(coded.values())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"layers": "28x28x1k5x5x1x6s1,28x28x6k2s2,10"}, r"layer 2 \(pooling\) takes 28x28x6, .* gives 24x24x6"),
        ({"layers": "8x8x1k3x3x1x2s1,70,3", "layer_types": "conv,flatten,dense"}, "width 70, .* gives 6x6x2"),
        ({"layers": "4x4x1k5x5x1x2s1,3"}, "kernel of 5x5, but the layer before gives only 4x4x1"),
        ({"layers": "8x8x1k3x3x2x2s1,3"}, "rows x columns x 1 x filters"),
        ({"layers": "5,3,3", "layer_types": "1,5,3"}, "layer 3 .* follows a probabilistic layer"),
        ({"layers": "5,3", "functions": "none,rellu"}, "did you mean 'relu'"),
        ({"layers": "5,3", "functions": "relu"}, "1 of these for 2 sizes"),
        ({"layers": "5"}, "no weights"),
        ({"layers": "99999,99999,9"}, "past 2,000,000,000 parameters"),
        ({"layers": "5,3,4", "type": "autoencoder"}, "takes 5 and gives 4"),
        ({"layers": "5,3", "optimizer": {"type": "adam", "momentum": 0.5}}, "adam takes no momentum"),
        ({"layers": "5,3", "optimizer": "levenberg_marquardt", "loss": "minkowski"}, "minimises squared errors"),
        ({"layers": "5,3", "factory": "torch.nn:Identity"}, "both layers and factory"),
        ({"factory": "nets:build"}, "no nets.py or nets/ beside the spec"),
        ({"factory": "os;x:y"}, "names no Python object"),
    ],
)
def test_a_mistake_names_the_layer_and_both_shapes(workspace, model, message):
    with pytest.raises(SpecError, match=message) as caught:
        resolve(workspace, {"type": "nn"} | model)
    assert len(caught.value.problems) == 1


def test_a_worker_file_reads_back_whole_and_its_edits_count(workspace):
    written = {"type": "text_classification", "layers": "9,8,3", "vocabulary": 40, "l2": 0.5, "optimizer": "adamw"}
    for spec in (written, {"type": "classification", "layers": "5,4,3", "optimizer": {"type": "sgd", "momentum": 0.5}}):
        model = resolve(workspace, spec)
        path = workspace.project().compile(workspace.folder / "out")[-1]
        assert resolve(workspace, "out/models/m.json") == model
    assert resolve(workspace, {"file": str(path), "loss": "sse"}).loss.type == "sse"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lr": "0.25"}))
    edited = resolve(workspace, str(path))
    assert (edited.optimizer.lr, edited.layers) == (0.25, model.layers)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"optimizer": "6"}, indent=1))
    with pytest.raises(SpecError, match=r"m\.json:11: optimizer: '6' is not one of its codes"):
        resolve(workspace, str(path))


@given(st.text("0123456789xkspt -²", max_size=24))
def test_any_size_is_read_or_refused(text):
    try:
        layer = parse_size(text)
    except ValueError as error:
        assert text[:40] in str(error)
    else:
        assert min(layer.get("size", 1), *layer.get("input", (1,)), *layer.get("kernel", (1,))) > 0


@reuses_folder
@given(models)
def test_any_model_is_refused_or_its_standard_keys_read_back_as_the_same_layers(workspace, spec):
    try:
        model = resolve(workspace, spec)
    except SpecError as error:
        assert all(problem.key.startswith("models.m") and problem.fix for problem in error.problems)
        return
    written = write_model(model)
    keys = {"layers": "layersSizes", "layer_types": "layerTypesList", "functions": "layers_functions"}
    again = resolve(workspace, {"type": "nn"} | {key: written[name] for key, name in keys.items()})
    assert (again.parameters, outline(again)) == (model.parameters, outline(model))
