"""Stands in for a built Nerlnet tree, from its documented start script and upload. It runs no model."""

import email
import http.server
import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

address = socket.socket(type=socket.SOCK_DGRAM)
address.connect((Path("gateway").read_text(), 9))  # sends nothing, but picks this host's address
ADDRESS = address.getsockname()[0]
STATE = Path(f"state-{ADDRESS}")
listeners = []


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        parts = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
        files = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in parts.get_payload()
        }
        assert self.path in ("/sendJsons", "/relayed") and not listeners, "a process takes one configuration"
        (STATE / "received.json").write_text(json.dumps({name: content.decode() for name, content in files.items()}))
        dc = json.loads(files["/tmp/nerlnet/jsons/dc.json"])
        ports = {each["name"]: each["port"] for kind in ("routers", "sources", "clients") for each in dc[kind]}
        ports["mainServer"] = dc["mainServer"]["port"]
        for device in dc["devices"]:
            if device["ipv4"] == ADDRESS:
                hosted = ports.keys() & device["entities"].split(",")
                listeners.extend(socket.create_server((ADDRESS, int(ports[name]))) for name in hosted)
            elif self.path == "/sendJsons":
                request = urllib.request.Request(f"http://{device['ipv4']}:8484/relayed", body, dict(self.headers))
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=5)
        self.send_response(200)
        self.end_headers()


STATE.mkdir(exist_ok=True)
if sys.argv[2] == "release-bg":
    daemon = subprocess.Popen([sys.executable, __file__, "", "serve"], start_new_session=True)
    (STATE / "pid").write_text(str(daemon.pid))
elif sys.argv[2] == "stop":
    (STATE / "stopped").touch()
else:
    http.server.HTTPServer((ADDRESS, 8484), Handler).serve_forever()
