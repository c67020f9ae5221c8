"""The layout, held to the design."""

import ast
import functools
import graphlib
import importlib.util

import pytest

from tests.support.workspace import ROOT

# Each may import only from the rows below its own.
LAYERS = [
    "__main__",
    "cli",
    "__init__",
    "project",
    "api",
    "sandbox importer",
    "runs",
    "fleet",
    "results",
    "diagrams",
    "compiler",
    "datasets spec tabular",
    "templating runtime stamps",
    "stored_formats",
    "nerlnet",
    "strategies",
    "statistics",
    "protocol cache",
    "agent domain errors events locations storage wording",
]
_SOURCE = ROOT / "orchestrator"
PACKAGES = sorted({path.relative_to(_SOURCE).parts[0].removesuffix(".py") for path in _SOURCE.rglob("*.py")})
RANKS = {name: rank for rank, row in enumerate(LAYERS) for name in row.split()}
ON_DEVICES = {
    "agent": set(),
    "statistics": {"domain", "protocol"},
    "runtime": {"domain", "protocol", "nerlnet", "statistics", "strategies"},
    "datasets": {"domain", "protocol", "statistics", "cache", "errors", "locations", "storage"},
}


def imports_in(statement):
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [statement]
    inner = [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.expr)]
    return [node for child in inner for node in imports_in(child)]


@functools.cache
def imports_of(path):
    """Each import statement, and whether only a type checker sees it."""
    return [(node, is_for_type_checkers(top)) for top in ast.parse(path.read_text()).body for node in imports_in(top)]


def is_for_type_checkers(statement):
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"


def imported(package):
    """Dotted names, without those that only a type checker sees."""
    root = ROOT / "orchestrator"
    paths = [*root.glob(f"{package}.py"), *root.glob(f"{package}/**/*.py")]
    nodes = [node for path in paths for node, is_unrun in imports_of(path) if not is_unrun]
    assert paths
    return [[*filter(None, [getattr(node, "module", None)]), x.name] for node in nodes for x in node.names]


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_one_way(package):
    names = [".".join(parts).split(".") for parts in imported(package)]
    ours = {name[1] for name in names if name[0] == "orchestrator"} - {package}
    if package == "strategies":  # They build on the spec and the runtime, which load them by name.
        assert ours <= {"spec", "runtime", *ON_DEVICES["runtime"]}
        return
    assert {name for name in ours if RANKS[name] <= RANKS[package]} == set()
    assert ours <= ON_DEVICES.get(package, ours)
    assert package == "runtime" or not {"torch", "zenoh"} & {name[0] for name in names}


@functools.cache
def modules_imported_by(folder):
    """Pairs of a file and a full dotted name that it imports, wherever in the file that stands."""
    found = []
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node, _ in imports_of(path):
            if isinstance(node, ast.Import):
                found += [(path, alias.name) for alias in node.names]
            else:
                package = ".".join(path.parent.relative_to(ROOT).parts)
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                found += [(path, f"{module}.{alias.name}") for alias in node.names]
    return found


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("tests", {"benchmarks"}),
        ("benchmarks", {"tests"}),
        ("testbed", {"tests", "benchmarks"}),
        ("orchestrator", {"tests", "benchmarks", "testbed"}),
    ],
)
def test_tests_and_benchmarks_share_only_the_testbed(folder, forbidden):
    assert [(path, name) for path, name in modules_imported_by(folder) if name.split(".")[0] in forbidden] == []


def test_nothing_imports_a_test_file():
    assert [(path, name) for path, name in modules_imported_by("tests") if ".test_" in f".{name}"] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""

    def module_name(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")

    imports = {module_name(path): set() for path in (ROOT / "orchestrator").rglob("*.py")}
    for path, name in modules_imported_by("orchestrator"):
        module = name if name in imports else name.rpartition(".")[0]
        if module in imports:
            imports[module_name(path)].add(module)
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the modules
