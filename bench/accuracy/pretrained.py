"""Published models: their agreement with their authors' libraries."""

import gzip
import json
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

import nnet
from bench.harness.common import Json, heading, publish
from bench.harness.racing import Contestant
from nnet.backends import Cpu
from nnet.formats.hub import CONFIG, Repository
from nnet.learner.learner import learner_of

MODELS = (
    "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50",
    "google/vit-base-patch16-224", "facebook/dinov2-small",
)  # fmt: skip
LARGEST_ERROR = 1e-3  # of a logit, as a share of the logits' deviation


def pretrained(
    photographs: Annotated[list[Path], Argument(help="Any images.")], json_path: Json = None
) -> None:
    """Compare published models' preprocessing, logits and embeddings with timm's and
    transformers'."""
    report, rows = heading(Cpu()), []
    for name in MODELS:
        network, folder = (
            nnet.load(f"hf:{name}"),
            Repository(f"hf:{name}").needed_file(CONFIG).parent,
        )
        with tempfile.TemporaryDirectory() as scratch:
            given = {
                "folder": str(folder),
                "photographs": list(map(str, photographs)),
                "pixels": f"{scratch}/x.npy",
            }
            theirs = Contestant("bench.peers.published:on_photographs", given).answer()
            model = learner_of(network).model
            norm = model.graph.normalization
            assert norm is not None
            x = (np.load(f"{scratch}/x.npy") * norm.std + norm.mean).astype(np.float32)
        ours = {"logits": network(x).reshape(len(x), -1), "embedding": network.embed(x)}
        errors = {
            key: float(abs(ours[key] - theirs[key]).max() / np.std(theirs[key])) for key in ours
        }
        if not max(errors.values()) <= LARGEST_ERROR:
            raise SystemExit(f"{name}: it differs from its authors' library by {errors}")
        levels = 255 * abs(model.as_inputs(photographs)[0] - x)
        rows.append(
            {"model": name, **errors, "mean": float(levels.mean()), "most": float(levels.max())}
        )
    columns = {"model": ("model", "{}"), **{key: (f"error of {key}", "{:.1e}") for key in ours}}
    columns |= {"mean": ("pixels: mean levels", "{:.2f}"), "most": ("most", "{:.1f}")}
    publish(report | {"rows": rows}, columns, json_path)


def families() -> None:
    """Record what timm and transformers make of the tests' small models."""
    from tests.models.families.cases import RECORDED

    with tempfile.TemporaryDirectory() as folder:
        cases = Contestant("bench.peers.published:small_cases", {"folder": folder}).answer()
    RECORDED.write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
    print(f"recorded {len(cases)} cases in {RECORDED}")
