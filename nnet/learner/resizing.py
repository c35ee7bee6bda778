"""The same layers and weights, for another size of input."""

from dataclasses import replace

from nnet._support.errors import Error, located, whole_number
from nnet.learner.learner import Learner
from nnet.learner.saving import current_settings, with_keys
from nnet.models.graph import Graph


def resized(learner: Learner, height: int, width: int) -> Learner:
    """See Network.resized."""
    old, sides = (
        learner.model,
        {"height": whole_number("height", height), "width": whole_number("width", width)},
    )
    if len(old.input_shape) != 3:
        raise Error("this network's input is flat, and has no height or width")
    graph = Graph((*sides.values(), old.input_shape[2]), old.graph.seed)
    old.graph.check_size(graph.input_shape[1:])
    graph.has_fixed_size = old.graph.has_fixed_size
    for node in old.graph.nodes:
        with located(f"at {height}x{width}, layer {node.name}"):
            graph.add(node.layer, node.inputs, node.section)
    graph.returned, learning = old.graph.returned, old.graph.learning
    keys, settings = {key: str(side) for key, side in sides.items()}, current_settings(learner)
    if learner.has_cfg:
        settings = with_keys(settings, keys)
    else:
        settings = with_keys(settings, dict.fromkeys(keys.keys() & settings.net.entries.keys()))
        settings = replace(settings, as_built=settings.as_built | keys)
    new = Learner(graph, settings, old.runner.backend, learner.task.name)
    new.use_precision(*learner.asked)
    graph.learning = learning  # the settings have had their say already
    if not new.recipe.needs_epoch:
        new.set_epoch(0)
    new.file, new.model.has_learned = learner.file, old.has_learned or bool(learner.state.step)
    new.model.names, new.model.names_are_given = old.names, old.names_are_given
    return new
