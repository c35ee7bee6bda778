"""The package's structure."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT

if not (ROOT / "nnet").is_dir():
    pytest.skip("it reads the sources, and nnet is installed apart", allow_module_level=True)

# Each imports only from itself and from those before it.
ORDER = [
    *("_support", "ir", "_kernels", "backends", "engine", "ops", "losses", "vision", "layers"),
    *("models", "data"),
    *(
        "recipes",
        "tasks",
        "formats",
        "learner",
        "network",
        "optim",
        "compiled",
        "report",
        "training",
    ),
    *("tuning", "estimator", "cli", "__init__", "__main__"),
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for pattern in ("*.py", "*.pyx")
    for path in (ROOT / "nnet").rglob(pattern)
}


def package_of(module):
    name = (*module.split("."), "__init__")[1]
    return "_kernels" if name in ("_conv", "_pool") else name


def imported_by(module):
    """The modules that it names in any import, also inside a function or for types alone."""
    path = SOURCES[module]
    if path.suffix == ".pyx":
        return set(re.findall(r"^from (nnet\S*) c?import", path.read_text(), re.M)) & set(SOURCES)
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nnet"):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in SOURCES else node.module for name in inner}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names if alias.name.startswith("nnet")}
    return found - {module}


IMPORTS = {module: imported_by(module) for module in SOURCES}


def packages_used_by(package):
    used = (name for m, names in IMPORTS.items() if package_of(m) == package for name in names)
    return set(map(package_of, used)) - {package}


def test_the_top_of_the_package_has_few_files():
    files = [p for p in (ROOT / "nnet").iterdir() if p.is_file() and p.suffix != ".so"]
    assert len(files) <= 16


def test_packages_import_one_way():
    assert set(map(package_of, SOURCES)) == set(ORDER)
    for place, package in enumerate(ORDER):
        assert packages_used_by(package) <= set(ORDER[:place]), package


def test_no_modules_import_each_other_in_a_circle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(SOURCES)


def test_what_each_part_knows_nothing_of():
    assert packages_used_by("engine") <= {"_support", "ir", "backends"}
    assert packages_used_by("data") <= {"_support", "_kernels", "vision"}
    assert not packages_used_by("recipes") & {"layers", "models"}
    kernel_users = {package for package in ORDER if "_kernels" in packages_used_by(package)}
    assert kernel_users == {"backends", "vision", "data", "tasks"}


def test_the_loop_and_the_commands_name_no_task():
    """Darknet's own commands, and that for anchors, are each for one task by their nature."""
    for module, names in IMPORTS.items():
        is_general = not module.startswith(("nnet.cli.darknet", "nnet.cli.anchors"))
        if is_general and package_of(module) in ("training", "report", "tuning", "cli"):
            tasks = {name for name in names if package_of(name) == "tasks"}
            assert tasks <= {"nnet.tasks", "nnet.tasks.base", "nnet.tasks.scoring"}, module


def test_the_tests_mirror_the_package():
    folders = {p.parent.relative_to(ROOT / "tests") for p in (ROOT / "tests").rglob("test_*.py")}
    across_packages = {"faults", "project", "released"}
    assert {f.parts[0] for f in folders if f.parts} - across_packages <= set(ORDER)


def test_only_the_cuda_back_end_imports_cupy():
    sources = ROOT.glob("nnet/**/*.py")
    importers = [p for p in sources if re.search(r"^\s*(import|from) cupy", p.read_text(), re.M)]
    assert importers == [ROOT / "nnet/backends/cuda/device.py"]


def test_one_module_holds_what_differs_between_systems():
    posix = r"^\s*import (fcntl|resource|select|msvcrt)\b|sys\.platform|os\.(name|pread|killpg)\b"
    posix += r"|register_at_fork|start_new_session|O_NONBLOCK|signal\.SIG(HUP|KILL|USR)"
    found = [name for name, path in SOURCES.items() if re.search(posix, path.read_text(), re.M)]
    assert found == ["nnet._support.system"]


def test_importing_nnet_loads_no_heavy_package():
    heavy = {"scipy", "rich", "typer", "torch", "pooch", "cupy", "sklearn", "onnx", "yaml", "av"}
    code = f"import sys, nnet; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""
