"""nnet as a contestant, and its networks described for the peers."""

import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import nnet
from nnet.layers.base import settings_of
from nnet.learner.learner import learner_of
from nnet.report.profile import profile_training, random_batch

WORKLOADS = Path(__file__).parents[1] / "workloads"
SEVEN = ("lenet", "vgg-small", "alexnet", "darknet-ref", "resnet18", "resnet50", "mobilenet")


def open_cfg(
    cfg: str, settings: dict[str, Any], threads: int | None = None, device: str = "cpu"
) -> nnet.Network:
    """A workload by name, or any cfg, at a constant learning rate and by default in float32."""
    path = WORKLOADS / f"{cfg}.cfg" if cfg in SEVEN else cfg
    with warnings.catch_warnings(action="ignore", category=nnet.InputWarning):
        steady = {"policy": "constant", "burn_in": 0, "precision": "float32"}
        return nnet.load(path, device=device, threads=threads, settings=steady | settings)


def describe(network: nnet.Network) -> dict[str, Any]:
    """All that a peer needs to build the same network, without importing nnet."""
    names = {parameter: name for name, parameter in network.parameters.items()}
    recipe = learner_of(network).recipe
    nodes = [
        {
            "kind": node.layer.kind,
            "settings": settings_of(node.layer),
            "inputs": node.inputs,
            "section": node.section,
            "shape": node.shape,
            "parameters": {key: (names[p], p.shape) for key, p in node.layer.parameters.items()},
        }
        for node in learner_of(network).model.graph.nodes
    ]
    return {
        "input": network.input_shape,
        "nodes": nodes,
        "classes": learner_of(network).model.classes,
        "heads": [
            learner_of(network).model.graph.shape(number)[1:] for number in head_inputs(network)
        ],
        "batch": recipe.batch,
        "subdivisions": recipe.subdivisions,
        "smoothing": getattr(learner_of(network).task.targets, "smoothing", 0.0),
        "rate": recipe.schedule.learning_rate,
        "rule": asdict(recipe.rule),
    }


def head_inputs(network: nnet.Network) -> list[int]:
    """The nodes that feed a detector's heads."""
    return [
        learner_of(network).model.graph.nodes[number].inputs[0]
        for number in learner_of(network).model.graph.detectors
    ]


def training_step(cfg: str, settings: dict[str, Any], threads: int) -> Callable[[], object]:
    network = open_cfg(cfg, settings, threads)
    x, labels = random_batch(learner_of(network), learner_of(network).recipe.batch)
    return lambda: network.train_step(x, labels)


def prediction(folder: str, threads: int) -> Callable[[], object]:
    network = nnet.load(Path(folder, "model.safetensors"), threads=threads)
    x, _ = random_batch(learner_of(network), 1)
    return lambda: network.predict(x)


def layer_times(cfg: str, settings: dict[str, Any], threads: int) -> dict[int | None, Any]:
    """For each section with filters, its forward kernel and the seconds of all three passes."""
    times: dict[int | None, Any] = {}
    for timing in profile_training(learner_of(open_cfg(cfg, settings, threads))).timings:
        if timing.flops:
            entry = times.setdefault(timing.layer, {"kernel": timing.kernel, "seconds": 0})
            entry["seconds"] += timing.seconds
    return times
