"""Drives stock Nerlnet on a device: `serve ADDRESS` keeps it running, and `configure DC CONN` starts its entities."""

from __future__ import annotations

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

PORT = 8484
START_SECONDS = 300
STOP_SECONDS = 4
UPLOAD_SECONDS = 30
ENTITY_SECONDS = 60
SILENT_SECONDS = 10


def answers(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=1).close()
    except OSError:
        return False
    return True


def serve(address: str) -> None:
    home = Path(os.environ["NERLNET_HOME"]).expanduser()
    if not (home / "NerlnetRun.sh").is_file():
        sys.exit(
            f"there is no NerlnetRun.sh in {home}. Build Nerlnet there, or set NERLNET_HOME under the spec's `env`."
        )
    subnets = home / "config/subnets.nerlconfig"
    if subnets.is_file() and not address.startswith(tuple(subnets.read_text().split())):
        sys.exit(f"Nerlnet would not take {address} for its own address. Add a line with its start to {subnets}.")
    command = ["./NerlnetRun.sh", "--run-mode"]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        if code := subprocess.run([*command, "release-bg"], cwd=home, timeout=START_SECONDS).returncode:
            sys.exit(f"NerlnetRun.sh exited with status {code}. Try it by hand in {home}.")
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            if answers(address, PORT):
                deadline = time.monotonic() + SILENT_SECONDS
            time.sleep(1)
        sys.exit(f"Nerlnet does not answer on {address}:{PORT}. See its own logs in {home}.")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the stop script inherits this, and so gets its few seconds
        # What this leaves is ended by deploy, which knows every process that descends from this one.
        subprocess.run([*command, "stop"], cwd=home, timeout=STOP_SECONDS)


def configure(dc_path: str, conn_path: str) -> None:
    dc = json.loads(Path(dc_path).read_bytes())
    hosts = {name: device["ipv4"] for device in dc["devices"] for name in device["entities"].split(",")}
    files = {"/tmp/nerlnet/jsons/dc.json": Path(dc_path), "/tmp/nerlnet/jsons/conn.json": Path(conn_path)}
    for model in dc["model_sha"].values():
        if model.get("pt_path"):
            files[model["pt_path"]] = Path(dc_path).with_name("models") / f"{model['x_deploy']['model']['name']}.pt"
    upload(hosts["mainServer"], files)
    ports = {each["name"]: each["port"] for kind in ("routers", "sources", "clients") for each in dc[kind]}
    waiting = {"mainServer": dc["mainServer"]["port"], **ports}
    deadline = time.monotonic() + ENTITY_SECONDS
    for name, port in waiting.items():
        while not answers(hosts[name], int(port)):
            if time.monotonic() > deadline:
                sys.exit(f"Nerlnet took the files, but {name} is not on {hosts[name]}:{port}. See its logs there.")
            time.sleep(0.2)


def upload(address: str, files: dict[str, Path]) -> None:
    """Each part's name is the path that stock saves it under."""
    boundary = os.urandom(16).hex()
    body = b""
    for destination, path in files.items():
        heading = f"Content-Disposition: form-data; name={json.dumps(destination)}; filename={json.dumps(path.name)}"
        body += f"--{boundary}\r\n{heading}\r\n\r\n".encode() + path.read_bytes() + b"\r\n"
    connection = http.client.HTTPConnection(address, PORT, timeout=UPLOAD_SECONDS)
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    try:
        connection.request("POST", "/sendJsons", body + f"--{boundary}--\r\n".encode(), headers)
        status = connection.getresponse().status
    except (OSError, http.client.HTTPException) as error:
        sys.exit(f"Nerlnet at {address}:{PORT} did not take the files: {error}. See `deploy logs`.")
    if status >= 300:
        sys.exit(f"Nerlnet at {address}:{PORT} answered the files with status {status}. See `deploy logs`.")


if __name__ == "__main__":
    verb, *arguments = sys.argv[1:]
    if verb == "serve":
        serve(*arguments)
    else:
        configure(*arguments)
