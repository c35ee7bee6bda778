"""The package's structure."""

import re
import subprocess
import sys

from tests.helpers import ROOT

# A module imports only from its own row and those before it.
ROWS = [
    {"errors", "cgroups", "limits", "files", "text", "threads", "ranks", "random"}
    | {"tensor", "arrays", "recycling", "operations", "undo"},
    {path.stem for path in ROOT.glob("nnet/_[a-z]*.p*")},
    {"boxes", "images", "preprocess", "video"},
    {"backends"},
    {"layers"},
    {"engine"},
    {"data"},
    {"formats"},
    {"tasks"},
    {"core", "passes", "network", "loading", "building", "optim"},
    {"report"},
    {"training"},
    {"tuning", "estimator"},
    {"cli"},
    {"__init__", "__main__"},
]


def imports():
    for path in [*ROOT.glob("nnet/**/*.py"), *ROOT.glob("nnet/*.pyx")]:
        importer = path.relative_to(ROOT / "nnet").parts[0].partition(".")[0]
        for module, names in re.findall(
            r"^\s*from nnet(\S*) c?import (.*)", path.read_text(), re.M
        ):
            for name in [module.split(".")[1]] if module else re.findall(r"(?:^|, )(\w+)", names):
                yield importer, name


def test_modules_import_only_from_earlier_rows():
    row = {name: number for number, names in enumerate(ROWS) for name in names}
    assert [pair for pair in imports() if row[pair[1]] > row[pair[0]]] == []


def test_only_back_ends_import_layer_kernels_and_data_knows_no_networks():
    kernel_users = {user for user, name in imports() if name in ROWS[1] - {"_image", "_boxes"}}
    assert kernel_users - ROWS[1] == {"backends"}
    used = {name for user, name in imports() if user == "data"}
    assert used <= ROWS[0] | ROWS[2] | {"_image", "data"}


def test_only_the_cuda_back_end_imports_cupy():
    sources = ROOT.glob("nnet/**/*.py")
    importers = [p for p in sources if re.search(r"^\s*(import|from) cupy", p.read_text(), re.M)]
    assert importers == [ROOT / "nnet/backends/cuda/device.py"]


def test_importing_nnet_loads_no_heavy_package():
    heavy = {"scipy", "rich", "typer", "torch", "pooch", "cupy", "sklearn", "onnx", "yaml", "av"}
    code = f"import sys, nnet; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""
