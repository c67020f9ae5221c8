"""The simulated device's image, built once for each Dockerfile and base."""

import os

from orchestrator import locations
from orchestrator.fleet.user_interface import UserInterface
from orchestrator.sandbox.engine import Engine
from orchestrator.storage import file_hash, short_hash

BUILD_SECONDS = 1800
# What the default base has, for a plan made before any container exists.
PYTHON = (3, 11, 2)
GLIBC = (2, 36)


def image_name() -> str:
    recipe = [file_hash(locations.bundled("docker", "Dockerfile")), os.environ.get("DEPLOY_BASE_IMAGE")]
    return f"deploy-device:{short_hash(recipe)}"


def ensure_image(engine: Engine, events: UserInterface) -> None:
    with engine.api("list images") as api:
        if api.images(image_name(), quiet=True):
            return
    events.step("Building the device image, this once")
    command = ["build", "--force-rm", "--tag", image_name()]
    if base := os.environ.get("DEPLOY_BASE_IMAGE"):
        command += ["--build-arg", f"BASE_IMAGE={base}"]
    if network := os.environ.get("DEPLOY_BUILD_NETWORK"):
        command += ["--network", network]
    fix = "Set DEPLOY_BASE_IMAGE to a Debian image that you have, or DEPLOY_BUILD_NETWORK=host if apt cannot get out."
    engine.run([*command, str(locations.bundled("docker"))], BUILD_SECONDS, "build the device image", fix)
