"""nnet as a contestant that predicts, and the folder of files from which every side starts."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

import nnet
from bench.harness.nnet_side import describe, head_inputs, open_cfg
from bench.harness.racing import Contestant
from bench.harness.serving import checked
from bench.workloads.modern import MODELS
from bench.workloads.shapes import JOBS
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch


def write_model(name: str, images: int, folder: Path) -> None:
    """Writes a cfg or a modern network for nnet, and through PyTorch as ONNX, with some inputs and
    nnet's results for them in float32."""
    if name in MODELS:
        network, exporter = _modern(name), "bench.peers.torch_modern:export_onnx"
        weights = {key.split(".", 2)[2]: array for key, array in network.state_dict().items()}
        save_file(weights, folder / "weights.safetensors")
        description: dict[str, Any] = {"name": name}
    else:
        network = open_cfg(name, {"batch": 4, "subdivisions": 1, "learning_rate": 0})
        batch, exporter = random_batch(learner_of(network), 4), "bench.peers.torch_side:export_onnx"
        for _ in range(60):  # running statistics that fit keep the signal, and so the check, alive
            network.train_step(*batch)
        network.save(folder / "model.safetensors")
        description = describe(network)
    (folder / "network.json").write_text(json.dumps(description))
    x = np.random.default_rng(0).random((images, *network.input_shape), np.float32)
    y = np.concatenate([output.ravel() for output in _predictor(network)(x)])
    np.savez(folder / "expected.npz", x=x, y=y)
    Contestant(exporter, {"folder": str(folder), "images": images}).answer()


def prediction(folder: str, threads: int, precision: str) -> Callable[[], object]:
    options: dict[str, Any] = {"threads": threads, "precision": precision}
    if name := json.loads(Path(folder, "network.json").read_text()).get("name"):
        network = _modern(name, **options)
    else:
        network = nnet.load(Path(folder, "model.safetensors"), **options)
    return checked(_predictor(network), folder, precision, channels_first=False)


def _modern(name: str, **options: Any) -> nnet.Network:
    job = JOBS[name]
    return nnet.build([MODELS[name](job.classes)], (job.side, job.side, 3), **options)


def _predictor(network: nnet.Network) -> Callable[[np.ndarray], list[np.ndarray]]:
    """A detector stops before its heads, as the peers' does."""
    if ends := head_inputs(network):
        return lambda x: learner_of(network).model.outputs(x, ends)
    return lambda x: [network.predict(x)]
