"""Repositories on Hugging Face, from a hub of the test's own."""

import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.hub import wanted_files
from orchestrator.domain.hub_address import HubAddress
from orchestrator.errors import SpecError
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.workspace import DIGITS, ROOT, unique_name

FACTORY = """
import json
from pathlib import Path
import torch
from safetensors.torch import load_file

def build():
    here = Path(__file__).parent
    settings = json.loads((here / "settings/net.json").read_text())
    pretrained = torch.nn.Linear(64, 10)
    pretrained.load_state_dict(load_file(here / "hub/maker/linear/model.safetensors"))
    return torch.nn.Sequential(pretrained.requires_grad_(False), torch.nn.Linear(10, settings["classes"]))

def plain():
    return torch.nn.Linear(64, 10)
"""


class Hub(http.server.ThreadingHTTPServer):
    """It has the one repository maker/linear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answers)
        self.commits, self.main, self.requests = {}, None, 0

    def publish(self, files):
        self.main = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.main] = files


class Answers(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        hub, parts = self.server, self.path.partition("?")[0].strip("/").split("/")
        hub.requests += 1
        commit, content = hub.main, None
        if parts[:5] == ["api", "models", "maker", "linear", "revision"]:
            commit = parts[5].replace("main", hub.main)
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            content = json.dumps({"id": "maker/linear", "sha": commit, "siblings": siblings}).encode()
        elif parts[:3] == ["maker", "linear", "resolve"]:
            commit = parts[3]
            content = hub.commits[commit].get("/".join(parts[4:]))
        self.send_response(404 if content is None else 200)
        content = content or b""
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "*")
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def linear(torch, seed):
    import safetensors.torch

    torch.manual_seed(seed)
    layer = torch.nn.Linear(64, 10)
    return layer, safetensors.torch.save(layer.state_dict())


def with_model(workspace, model, *phases):
    workspace.with_digits(one_device(unique_name(), {"m": {"type": "classification"} | model}))
    workspace.write("nets.py", FACTORY)
    return plan_experiment(workspace, *({"streams": [stream("s1", "m")]} | each for each in phases))


def test_files_are_fetched_once_pushed_and_saved_with_the_run(workspace, hub, torch, tmp_path):
    _, content = linear(torch, seed=0)
    hub.publish({"model.safetensors": content, "pytorch_model.bin": b"again", "onnx/model.onnx": b"and again"})
    (workspace.folder / "settings").mkdir(parents=True)
    workspace.write("settings/net.json", '{"classes": 10}'), workspace.write("token.txt", "not for sharing")
    with_model(
        workspace, {"factory": "nets:build", "files": ["hf://maker/linear", "settings"]}, {}, {"type": "prediction"}
    )
    workspace.spec["files"] = ["token.txt"]
    workspace.save().cli("compile")
    assert hub.requests == 0
    workspace.cli("up")
    asked = hub.requests
    hub.publish({"model.safetensors": linear(torch, seed=1)[1]})
    record = workspace.json("run")
    assert hub.requests == asked
    workspace.cli("down", "--purge")

    run = Path(shutil.move(workspace.project().runs()[-1].folder, tmp_path / "elsewhere"))
    saved = sorted(path.relative_to(run / "code").as_posix() for path in run.glob("code/**/*") if path.is_file())
    assert saved == ["hub/maker/linear/model.safetensors", "nets.py", "settings/net.json"]
    assert (run / "code" / saved[0]).read_bytes() == content
    shutil.rmtree(tmp_path / "huggingface")
    program = f"""import runpy, sys
sys.path.append({str(Path(torch.__file__).parents[1])!r})
import numpy, torch
rows = torch.tensor(numpy.loadtxt({str(DIGITS / "digits.csv")!r}, delimiter=",", dtype="f4"))
model = runpy.run_path("models/m.py")["load"]("weights/m.safetensors")
print((model(rows[:, :-1]).argmax(1) == rows[:, -1]).double().mean().item())"""
    printed = subprocess.run([sys.executable, "-S", "-c", program], cwd=run, capture_output=True, text=True)
    assert float(printed.stdout or "nan") == pytest.approx(record["phases"][1]["accuracy"]), printed.stderr


def test_weights_stay_at_the_locked_commit_until_the_lock_is_deleted(workspace, hub, torch, tmp_path):
    rows = torch.tensor(np.loadtxt(DIGITS / "digits.csv", delimiter=",", dtype="f4"))
    (first, first_file), (second, second_file) = linear(torch, seed=0), linear(torch, seed=1)

    def scores_as(layer, *command):
        loss = torch.nn.functional.cross_entropy(layer(rows[:, :-1]), rows[:, -1].long()).item()
        return workspace.json(*command)["phases"][0]["loss"] == pytest.approx(loss, rel=1e-5)

    with_model(workspace, {"factory": "nets:plain", "weights": "hf://maker/linear"}, {"type": "prediction"})
    hub.publish({"model.safetensors": first_file, "config.json": b"{}"})
    assert scores_as(first, "up", "--run")
    lock = workspace.path.with_suffix(".lock")
    assert yaml.safe_load(lock.read_text())["repositories"]["hf://maker/linear@main"]["commit"] == hub.main
    hub.publish({"model.safetensors": second_file})
    shutil.rmtree(tmp_path / "huggingface")  # as on a colleague's machine
    assert scores_as(first, "run")
    lock.unlink()
    assert scores_as(second, "run")


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("hf://maker/linear", "has several safetensors files: a.safetensors"),
        ("hf://maker/linear/c.safetensors", "has no file for PyTorch"),
        ("hf://maker/other", "cannot fetch hf://maker/other@main"),
    ],
)
def test_what_the_hub_lacks_is_named(workspace, hub, weights, message):
    hub.publish({"a.safetensors": b"1", "b.safetensors": b"2"})
    with_model(workspace, {"factory": "nets:plain", "weights": weights}, {})
    said = " ".join(workspace.cli("up", "--run", code=1).stderr.split())
    assert message in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"factory": "nets:plain", "files": ["hf://gpt2"]}, "write hf://OWNER/NAME"),
        ({"factory": "nets:plain", "weights": "https://hub.example/a/b"}, "write hf://OWNER/NAME"),
        ({"factory": "nets:plain", "files": ["hf://a/b@v1", "hf://a/b@v2"]}, "two revisions of a/b"),
        ({"layers": [64, 10], "files": ["hf://a/b"]}, "only a `factory` or a `task` reads them"),
    ],
)
def test_mistakes_need_no_network(workspace, model, message):
    with pytest.raises(SpecError, match=message):
        with_model(workspace, model, {}).project().compile(workspace.folder / "out")


def test_weights_for_other_frameworks_stay_behind_unless_they_are_named():
    names = [".gitattributes", "config.json", "model.safetensors", "onnx/model.onnx", "onnx/vocab.txt"]
    names += ["pytorch_model.bin", "tf_model.h5", "head/pytorch_model.bin"]
    assert wanted_files(names, "") == ["config.json", "head/pytorch_model.bin", "model.safetensors"]
    assert wanted_files(names, "head") == ["head/pytorch_model.bin"]
    assert wanted_files(names, "pytorch_model.bin") == ["pytorch_model.bin"]


@given(st.lists(st.sampled_from(["a", "b.c", "..", ".", "/", "/", "@", "-", "\n"]), max_size=10))
def test_an_address_stays_inside_its_folder_and_reads_back(parts):
    if address := HubAddress.parse("hf://a/" + "".join(parts)):
        assert not {"..", "."} & set(f"{address.repository}/{address.path}".split("/"))
        assert HubAddress.parse(str(address)) == address


def test_the_lora_example_compiles_from_its_raw_text(workspace):
    shutil.copytree(ROOT / "examples/lora", workspace.folder, dirs_exist_ok=True)
    subprocess.run([sys.executable, "docstrings.py"], cwd=workspace.folder, check=True)
    lines = (workspace.folder / "docstrings.txt").read_text(encoding="utf-8").splitlines()
    assert len({line.partition("\t")[0] for line in lines}) == 4
    _, _, experiment, *_ = workspace.project().compile(workspace.folder / "out")
    assert json.loads(experiment.read_text())["x_deploy"]["phases"][0]["data"]["rows"] == len(lines) == 600
