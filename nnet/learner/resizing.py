"""The same layers and weights, for another size of input."""

from dataclasses import replace

from nnet._support.errors import whole_number
from nnet._support.settings import Settings
from nnet.learner.learner import Learner
from nnet.learner.saving import current_settings
from nnet.models.graph import Graph


def with_size(settings: Settings, graph: Graph) -> Settings:
    """Settings for the graph's height and width. Without a cfg, those are a part of how it is
    built."""
    keys = {"height": str(graph.input_shape[1]), "width": str(graph.input_shape[2])}
    if settings.text is not None:
        return settings.with_keys(keys)
    return replace(settings.with_keys(dict.fromkeys(keys)), as_built=settings.as_built | keys)


def resized(learner: Learner, height: int, width: int) -> Learner:
    """See Network.resized."""
    old = learner.model
    graph = old.graph.resized(whole_number("height", height), whole_number("width", width))
    settings, learning = with_size(current_settings(learner), graph), old.graph.learning
    new = Learner(graph, settings, old.runner.backend, learner.task.name)
    new.use_precision(*learner.asked)
    graph.learning = learning  # the settings have had their say already
    if not new.recipe.needs_epoch:
        new.set_epoch(0)
    new.file, new.model.has_learned = learner.file, old.has_learned or bool(learner.state.step)
    new.model.names, new.model.names_are_given = old.names, old.names_are_given
    if pretrained := learner.pretrained:
        sides = {"height": str(height), "width": str(width)}
        new.pretrained = pretrained._replace(overrides=pretrained.overrides | sides)
    return new
