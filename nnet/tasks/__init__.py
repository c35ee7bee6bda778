"""A task is targets, a metric, and a way to present predictions."""

from nnet.engine.graph import Graph
from nnet.errors import Error
from nnet.formats.cfg.recipe import Recipe
from nnet.layers import Softmax
from nnet.layers.base import Head
from nnet.tasks.base import Task
from nnet.tasks.classify import Classify
from nnet.tasks.detect import Detect


def task_for(graph: Graph, recipe: Recipe) -> Task:
    if recipe.detect is None:
        last = graph.nodes[-1].layer
        head = last if isinstance(last, Head) else Softmax()
        return Classify(graph.classes, recipe.label_smoothing, head)
    if graph.detectors != graph.heads:
        raise Error("a detector cannot have [softmax] or [cost] too, since they need other targets")
    heads = [graph.outputs.index(number) for number in graph.detectors]
    return Detect(graph.classes, recipe.detect, heads)
