"""`status --check`."""


def test_it_passes_only_while_every_entity_is_ready(workspace):
    project = workspace.with_web().project()
    assert not project.status().ready
    project.up()
    assert "ready" in workspace.cli("status", "--check").stdout

    project.down(only=["r2"])
    found = workspace.json("status", "--check", code=1)
    assert (found["ok"], found["code"], len(found["entities"])) == (False, "not_ready", 4)
    assert found["failures"] == [{"device": "edge", "code": "not_ready", "cause": "r2 is stopped"}]
    assert workspace.json("status")["ready"] is False and project.status(only=["hub"]).ready

    # With a mistake in the spec, nothing tells that r2 is missing.
    workspace.spec["routers"]["r2"]["links"] = ["nowhere"]
    assert workspace.save().project().status().failure(check=True).code == "spec"


def test_a_job_passes_while_it_is_installed_and_has_not_failed(workspace):
    project = workspace.with_web({"job": {"command": ["test", "-e", str(workspace.folder / "well")]}}).project()
    assert not project.status().ready
    project.up()
    assert project.status().ready
    assert not project.run().ok and not project.status().ready
    workspace.write("well", "")
    assert project.run().ok and project.status().ready
