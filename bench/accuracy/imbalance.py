"""What class-aware sampling does where some classes are rare."""

import tempfile
from typing import Any

import numpy as np

import nnet
from bench.accuracy.fashion import BY_SGD, CFG
from bench.harness.common import Json, Threads, heading, publish
from nnet.backends import Cpu
from nnet.data import Dataset, open_data
from nnet.data.sources import Subset

COLUMNS = {
    "sampler": ("sampler", "{}"),
    "augment": ("augmentation", "{}"),
    "mean": ("balanced accuracy", "{:.4f}"),
    "lowest": ("lowest", "{:.4f}"),
    "highest": ("highest", "{:.4f}"),
    "rare": ("recall of the three rarest", "{:.4f}"),
}


def imbalance(
    data: str = "fashion-mnist",
    steps: int = 500,
    seeds: int = 3,
    threads: Threads = None,
    json_path: Json = None,
) -> None:
    """Train cfg/fashion.cfg on classes that shrink by equal factors to a hundredth of the first."""
    report, rows = heading(Cpu(threads)), []
    whole: Any = open_data(data)
    members = [np.flatnonzero(whole.train.labels == label) for label in range(10)]
    kept = [own[: round(len(own) / 100 ** (label / 9))] for label, own in enumerate(members)]
    thinned = Dataset(Subset(whole.train, np.concatenate(kept)), whole.test)
    for augment in ({}, {"flip": 1, "shift": 2}):
        for sampler in ("shuffle", "class_aware"):
            settings = {"sampler": sampler, "max_batches": steps, "valid_every": steps, **augment}
            recalls = []
            for seed in range(seeds):
                with tempfile.TemporaryDirectory() as out:
                    net = nnet.train(
                        CFG, thinned, out, seed=seed, threads=threads, settings=BY_SGD | settings
                    )
                hits = net.predict(whole.test.images).argmax(1) == whole.test.labels
                recalls.append([hits[whole.test.labels == label].mean() for label in range(10)])
            scores = np.mean(recalls, 1)
            rows.append(
                {
                    "sampler": sampler,
                    "augment": " ".join(f"{k}={v}" for k, v in augment.items()) or "off",
                    "mean": scores.mean(),
                    "lowest": scores.min(),
                    "highest": scores.max(),
                    "rare": np.array(recalls)[:, -3:].mean(),
                }
            )
    publish(report | {"rows": rows}, COLUMNS, json_path)
