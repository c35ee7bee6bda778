"""Writes a learner to a file, and takes up the training state of a checkpoint."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnet._support.arrays import Array
from nnet._support.errors import Error, printable, warn
from nnet._support.files import PathLike, write_text
from nnet._support.settings import Settings
from nnet.formats.cfg.data_keys import preprocess_keys, read_preprocess
from nnet.formats.cfg.heads import set_classes
from nnet.formats.cfg.recipe import read_recipe, recipe_keys
from nnet.formats.cfg.text import cfg_text
from nnet.formats.checkpoint import Checkpoint, write_checkpoint
from nnet.formats.onnx import write_network
from nnet.formats.weights import write_weights
from nnet.layers.base import held_by, is_composite
from nnet.learner.average import MovingAverage
from nnet.learner.learner import Learner, LearnerFace, learner_of
from nnet.models.graph import Graph
from nnet.tasks import keys_that_state

STORED_MOMENTS = "velocity", "energy"  # the names of Moments' fields in a file
STORED_TRAINED = "shadow"  # the weights that training goes on from, beside their average


def save(learner: Learner, path: PathLike) -> None:
    """See Network.save."""
    graph, runner = learner.model.graph, learner.model.runner
    with runner.lock, learner.state.average_in_use():
        runner.follow_edits()
        match Path(path).suffix.lower():
            case ".weights" | ".cfg" if not learner.has_cfg:
                raise Error(
                    f"{printable(path)}: a network built in Python has no cfg, nor has a "
                    "published one; use .safetensors"
                )
            case ".onnx":
                described = {"names": learner.model.names, "preprocess": _preprocessing(learner)}
                more = learner.task.exported(learner.model.preprocess, learner.recipe)
                write_network(path, graph, described | more)
            case ".safetensors":
                write_checkpoint(path, _checkpoint(learner))
                _warn_of_held_networks(graph)
            case ".weights":
                write_weights(path, graph, learner.state.seen)
            case ".cfg":
                write_text(path, cfg_text(current_settings(learner)))
            case _:
                raise Error(
                    f"{printable(path)}: the name must end in .safetensors, .onnx, .weights or .cfg"
                )


def changed_keys(learner: Learner) -> dict[str, str | None]:
    """The keys of [net] that would repeat what a loader or the data has decided since loading."""
    model, settings = learner.model, learner.settings
    keys: dict[str, str | None] = {}
    keys |= keys_that_state(learner.task) if learner.task.chosen_by_targets else {}
    as_loaded = read_preprocess(settings, model.graph.input_shape)
    keys |= preprocess_keys(model.preprocess, as_loaded, "resize" in settings.net.entries)
    normalization = model.graph.normalization
    if normalization and not settings.net.entries.keys() & {"mean", "std"}:
        for key, values in (("mean", normalization.mean), ("std", normalization.std)):
            keys |= {key: ",".join(f"{value:.6g}" for value in values)} if values else {}
    return keys | recipe_keys(learner.recipe, read_recipe(settings))


def current_settings(learner: Learner) -> Settings:
    """Settings that would make the learner again as it is now, for writing out."""
    settings = learner.settings.with_keys(changed_keys(learner))
    if learner.has_cfg and learner.fitted_classes:
        set_classes(settings, learner.fitted_classes)
    return settings


def _checkpoint(learner: Learner) -> Checkpoint:
    settings = current_settings(learner)
    return Checkpoint(
        learner.model.graph,
        learner.state.record(),
        optimizer_arrays(learner) if learner.state.step and not learner.recipe.only_solves else {},
        updates_by_name(learner),
        learner.model.names,
        _preprocessing(learner),
        learner.task.name,
        cfg=cfg_text(settings) if learner.has_cfg else None,
        settings={} if learner.has_cfg else settings.keys(),
    )


def _preprocessing(learner: Learner) -> dict[str, Any]:
    sizes = "height", "width", "channels"
    return {k: v for k, v in vars(learner.model.preprocess).items() if k not in sizes}


def _warn_of_held_networks(graph: Graph) -> None:
    for layer in (member for member in graph.members() if not is_composite(member)):
        for name, held in held_by(layer, LearnerFace):
            if not all(p.frozen for p in learner_of(held).model.graph.parameters().values()):
                warn(
                    f"{type(layer).__name__}.{name} is a Network, whose weights are not in this "
                    "checkpoint; save it too, or freeze it"
                )


def optimizer_arrays(learner: Learner) -> dict[str, Array]:
    """Live views of the training state's arrays, by the names that files give them."""
    state, runner = learner.state, learner.model.runner
    weights, arrays = runner.weights, {}
    moments = state.optimizer.moments_of(weights, runner.backend)[: state.optimizer.moments_used]
    for name, parameter in weights.parameters.items():
        if state.average:
            arrays[f"{name}.{STORED_TRAINED}"] = weights.part(state.average.trained, parameter)
        if parameter.role != "statistic":
            for suffix, moment in zip(STORED_MOMENTS, moments, strict=False):
                arrays[f"{name}.{suffix}"] = weights.part(moment, parameter)
    return arrays


def updates_by_name(learner: Learner) -> dict[str, int]:
    updates, parameters = learner.state.optimizer.updates, learner.model.runner.weights.parameters
    return {
        name: updates[parameter] for name, parameter in parameters.items() if updates[parameter]
    }


def set_updates(learner: Learner, updates: Mapping[str, int]) -> None:
    parameters = learner.model.runner.weights.parameters
    learner.state.optimizer.updates = Counter(
        {parameter: updates.get(name, 0) for name, parameter in parameters.items()}
    )


def restore(learner: Learner, checkpoint: Checkpoint) -> None:
    """Takes up all but the weights of a checkpoint of this network."""
    model, state, saved = learner.model, learner.state, checkpoint.optimizer
    parameters = model.runner.weights.parameters
    suffixes = STORED_MOMENTS[: state.optimizer.moments_used]

    def stored(name: str, suffix: str) -> Array:
        key = f"{name}.{suffix}"
        if key not in saved or saved[key].shape != parameters[name].shape:
            raise Error(f"the checkpoint's optimizer state for {key} is missing or damaged")
        return saved[key]

    has_average = any(name.endswith(f".{STORED_TRAINED}") for name in saved)
    trained = {p: stored(name, STORED_TRAINED) for name, p in parameters.items() if has_average}
    moments = {
        parameter: [stored(name, suffix) for suffix in suffixes]
        for name, parameter in parameters.items()
        if saved and parameter.role != "statistic"
    }
    state.average = MovingAverage(model.runner, trained) if has_average else None
    for parameter, arrays in moments.items():
        state.optimizer.take_up(parameter, arrays)
    set_updates(learner, checkpoint.updates)
    state.take_up(checkpoint.record)
    model.names, model.graph.learning = checkpoint.names, checkpoint.learning
    model.runner.parameters_changed()
