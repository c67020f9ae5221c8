"""What a device runs once its Python is chosen: it imports the rest of the agent from memory."""

import os
import sys
import time

PACKAGE = "deploy_agent"
SOURCES: "dict[str, str]" = {}
_PIECE_BYTES = 16 << 10


def _receive(size: int) -> bytes:
    """It shows life meanwhile, so that a slow link is not taken for a silent device."""
    began = time.monotonic()
    content = b""
    while len(content) < size:
        piece = sys.stdin.buffer.read(min(size - len(content), _PIECE_BYTES))
        if not piece:
            sys.exit(1)
        content += piece
        if time.monotonic() - began > 1:
            os.write(1, b"\n")
    return content


def boot(size: int, magic: bytes) -> None:
    """Each module follows as source, and as bytecode for a Python with that `magic` number."""
    import marshal
    import zlib
    from _frozen_importlib import ModuleSpec  # importlib's own names for these take longer to import than the agent
    from _frozen_importlib_external import MAGIC_NUMBER

    sources, compiled = marshal.loads(zlib.decompress(_receive(size)))

    class FromMemory:
        def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
            if name.partition(".")[0] != PACKAGE:
                return None
            return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None:
            return None

        def exec_module(self, module: object) -> None:
            name = vars(module)["__name__"].partition(".")[2] or "__init__"
            if magic == MAGIC_NUMBER:
                exec(marshal.loads(compiled[name]), vars(module))
            else:
                exec(compile(sources[name], "agent/" + name + ".py", "exec"), vars(module))

    sys.meta_path.insert(0, FromMemory())
    SOURCES.update(sources)
    sys.modules[PACKAGE + ".loader"] = sys.modules["__main__"]
    __import__(PACKAGE + ".serve").serve.serve()
