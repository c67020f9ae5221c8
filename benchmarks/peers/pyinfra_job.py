"""The small job for pyinfra."""

from pathlib import Path

from pyinfra.operations import files, server

puts = [files.put(src=str(path), dest=f"job/{path}") for path in sorted(Path("files").iterdir())]
script = Path("serve.sh").read_text()
server.shell([f"set -- restart\n{script}"], _if=lambda: any(put.did_change() for put in puts))
server.shell([script], _if=lambda: not any(put.did_change() for put in puts))
