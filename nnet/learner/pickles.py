"""A learner as plain values and layers, so that a pickle names none of nnet's inner classes.

It has the parts of a checkpoint. The layers stay objects, so that an optimizer which is pickled
with the network still refers to its parameters, and so that a layer need not be registered.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nnet._support.arrays import assign, on_host
from nnet._support.errors import Error, Place
from nnet._support.settings import Entry, Section, Settings
from nnet._support.system import slashed
from nnet._support.threads import REQUESTED
from nnet.backends import backend_for
from nnet.formats.cfg.data_keys import read_preprocess
from nnet.formats.cfg.recipe import read_recipe
from nnet.formats.checkpoint import Checkpoint
from nnet.learner.learner import Learner, Pretrained
from nnet.learner.saving import changed_keys, optimizer_arrays, restore, updates_by_name
from nnet.models.graph import Graph, Node
from nnet.recipes.progress import RunRecord
from nnet.tasks import choose_task

VERSION = 4  # old_pickles reads the first, which had no number; docs/formats.md has the others


def pickled(learner: Learner) -> dict[str, Any]:
    model, state, settings = learner.model, learner.state, learner.settings
    graph, backend = model.graph, model.runner.backend
    arrays = optimizer_arrays(learner) if state.step else {}
    return {
        "version": VERSION,
        "input_shape": graph.input_shape[1:],
        "nodes": [vars(node) for node in graph.nodes],
        "returned": graph.returned,
        "has_fixed_size": graph.has_fixed_size,
        "settings": asdict(settings) | {"path": settings.path and slashed(settings.path)},
        "changed_keys": changed_keys(learner),
        "fitted_classes": learner.fitted_classes,
        "task": learner.task.name,
        "chosen_by_targets": learner.task.chosen_by_targets,
        "record": asdict(state.record()),
        "optimizer": {name: on_host(array) for name, array in arrays.items()},
        "updates": updates_by_name(learner),
        # In the middle of a run, the layers hold the trained weights and not their average.
        "average": on_host(state.average.second)
        if state.average and state.average.is_training
        else None,
        "names": model.names,
        "names_are_given": model.names_are_given,
        "has_learned": model.has_learned,
        "file": slashed(learner.file),  # as text, since each system has its own class of path
        "fits_classes": learner.fits_classes,
        "precisions": tuple(learner.asked),
        "pretrained": learner.pretrained and learner.pretrained._asdict(),
        "forwards": model.runner.forwards,
        "backend": (
            backend.device,
            backend.threads if backend.budget.reason == REQUESTED else None,
        ),
    }


def unpickled(saved: dict[str, Any]) -> Learner:
    if saved["version"] not in range(2, VERSION + 1):
        raise Error(f"this network was pickled in format {saved['version']}; upgrade nnet")
    graph = Graph(saved["input_shape"], saved["record"]["seed"])
    for node in saved["nodes"]:
        graph.append(Node(**node))
    graph.returned, graph.has_fixed_size = saved["returned"], saved.get("has_fixed_size", False)
    record = RunRecord(**saved["record"])
    checkpoint = Checkpoint(graph, record, saved["optimizer"], saved["updates"], saved["names"])

    settings = _settings(saved["settings"])
    learner = Learner(graph, settings, backend_for(*saved["backend"]), saved["task"])
    model, changed = learner.model, settings.with_keys(saved["changed_keys"])
    stretched = tuple(key for key in ("burn_in", "steps") if key in saved["changed_keys"])
    learner.recipe = replace(
        read_recipe(changed), written=learner.recipe.written, stretched=stretched
    )
    model.preprocess = read_preprocess(changed, graph.input_shape)
    learner.task = choose_task(graph, model.preprocess, settings, known=saved["task"])
    learner.task.chosen_by_targets = saved["chosen_by_targets"]

    learner.use_precision(*saved.get("precisions", ()))

    restore(learner, checkpoint)
    if saved["average"] is not None and learner.state.average:
        assign(model.runner.weights.values, saved["average"])
    model.names_are_given, model.has_learned = saved["names_are_given"], saved["has_learned"]
    learner.file, learner.fits_classes = Path(saved["file"]), saved["fits_classes"]
    learner.fitted_classes = saved["fitted_classes"]
    learner.pretrained = Pretrained(**saved["pretrained"]) if saved.get("pretrained") else None
    model.runner.forwards = saved["forwards"]
    return learner


def _settings(saved: dict[str, Any]) -> Settings:
    def entries(plain: dict[str, Any]) -> dict[str, Entry]:
        return {k: Entry(e["value"], Place(**e["place"]), e["line"]) for k, e in plain.items()}

    sections = [
        Section(
            s["kind"], Place(**s["place"]), s["line"], entries(s["entries"]), entries(s["replaced"])
        )
        for s in saved["sections"]
    ]
    path = saved["path"] and Path(saved["path"])
    return Settings(saved["name"], sections, saved["text"], path, saved["as_built"])
