"""Write docstrings.txt from this Python's standard library. Each line has a package's name, a tab and a docstring."""

import ast
import random
import sysconfig
from pathlib import Path

PACKAGES = ["asyncio", "email", "logging", "unittest"]
EACH = 150


def docstrings(package):
    found = set()
    for file in Path(sysconfig.get_path("stdlib"), package).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and ast.get_docstring(node):
                found.add(" ".join(ast.get_docstring(node).split()[:20]))
    return sorted(found)


lines = [f"{package}\t{text}\n" for package in PACKAGES for text in random.Random(0).sample(docstrings(package), EACH)]
Path(__file__).with_suffix(".txt").write_text("".join(lines), encoding="utf-8")
print(f"Wrote {len(lines)} lines")
