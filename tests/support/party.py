"""A bare Zenoh session that holds some certificate, in a process of its own, for trying a test cluster's guards."""

import json
import os
import queue
import subprocess
import sys
import threading
from dataclasses import replace

import zenoh

from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.echo import ECHO_PREFIX
from orchestrator.runtime.transport.network import client_config, zenoh_id
from testbed.waiting import DEADLINE_SECONDS
from tests.support.workspace import ROOT, wait_until


class Party:
    def __init__(self, workspace, credentials, dials, mode="client", poses_as=None, listens=None):
        """`credentials` is a device's name, or a file with a key and its certificate. `dials` names a router."""
        host = Host.load((workspace.slot("hub") / "current").resolve(), workspace.spec["name"], "mainServer")
        if isinstance(credentials, str):
            host = replace(host, release=(workspace.slot(credentials) / "current").resolve())
        config = client_config(host)
        if not isinstance(credentials, str):
            config["transport"]["link"]["tls"]["connect_private_key"] = str(credentials)
            config["transport"]["link"]["tls"]["connect_certificate"] = str(credentials)
        config["mode"] = mode
        config["connect"]["endpoints"] = [f"tls/127.0.0.1:{port_of(workspace, dials)}"] if dials else []
        config["connect"] |= {"timeout_ms": 0, "exit_on_failure": True}
        if poses_as:
            config["id"] = zenoh_id(poses_as)
        if listens:
            logins = workspace.write("logins", "{user}:{password}\n".format(**config["transport"]["auth"]["usrpwd"]))
            config["transport"]["auth"]["usrpwd"]["dictionary_file"] = str(logins)
            config["listen"]["endpoints"] = [f"tls/127.0.0.1:{listens}"]
        self.heard = []
        self._answers = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        threading.Thread(target=self._read, daemon=True).start()
        self.has_joined = self._call("open", config)

    def close(self):
        self._process.kill()
        self._process.wait(10)

    def subscribe(self, *keys):
        for key in keys:
            self._call("subscribe", key)
        return self

    def put(self, key, payload=b"x"):
        self._call("put", key, payload.hex())

    def links(self):
        return self._call("links")

    def links_made(self):
        return self._call("links made")

    def keys_heard(self):
        return {key for key, _ in self.heard}

    def reach(self, listener, key):
        """Frames keep their order, so `listener` then has all that it will ever get of those sent before."""
        mark = os.urandom(8)
        wait_until(lambda: self.put(key, mark) or (key, mark) in listener.heard)

    def _call(self, *words):
        self._process.stdin.write(json.dumps(words) + "\n")
        self._process.stdin.flush()
        return self._answers.get(timeout=DEADLINE_SECONDS)

    def _read(self):
        for line in self._process.stdout:
            kind, *rest = json.loads(line)
            if kind == "sample":
                self.heard.append((rest[0], bytes.fromhex(rest[1])))
            else:
                self._answers.put(rest[0])


def port_of(workspace, router):
    release = (workspace.slot("hub") / "current").resolve()
    return Host.load(release, workspace.spec["name"], router).entity.port


def _serve():
    def say(*words):
        with lock:
            print(json.dumps(words), flush=True)

    def on_sample(sample):
        address = str(sample.key_expr)
        # A router's answers to the real entity's echoes come at times of their own.
        if not address.rpartition("/")[2].startswith(ECHO_PREFIX):
            say("sample", address, sample.payload.to_bytes().hex())

    lock, session, subscribers, made = threading.Lock(), None, [], []
    for line in sys.stdin:
        (command, *arguments), answer = json.loads(line), None
        if command == "open":
            try:
                session = zenoh.open(zenoh.Config.from_json5(json.dumps(arguments[0])))
                subscribers.append(session.info.declare_link_events_listener(made.append, history=True))
                answer = True
            except zenoh.ZError:
                answer = False
        elif command == "subscribe":
            subscribers.append(
                session.declare_subscriber(arguments[0], on_sample, allowed_origin=zenoh.Locality.REMOTE)
            )
        elif command == "put":
            session.put(arguments[0], bytes.fromhex(arguments[1]), congestion_control=zenoh.CongestionControl.BLOCK)
        elif command == "links":
            answer = len(session.info.links())
        elif command == "links made":
            answer = sum(event.kind == zenoh.SampleKind.PUT for event in list(made))
        say("answer", answer)
    os._exit(0)


if __name__ == "__main__":
    _serve()
