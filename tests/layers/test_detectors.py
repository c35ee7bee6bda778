import numpy as np

from tests.helpers import ROOT

CASES = [
    path.with_suffix(".cfg")
    for path in sorted((ROOT / "tests/darknet_cases").glob("*.npz"))
    if "delta" in np.load(path, mmap_mode="r").zip.namelist()[-1]
]
