"""A task is targets, a metric, and a way to present predictions."""

import math

from nnet._support.errors import Error
from nnet.formats.cfg.recipe import Recipe
from nnet.formats.cfg.syntax import Cfg, flag
from nnet.layers import Cost, Softmax
from nnet.layers.base import Head
from nnet.layers.loss import Loss
from nnet.models.graph import Graph
from nnet.tasks.base import Task
from nnet.tasks.classify import Classify
from nnet.tasks.detect import Detect
from nnet.tasks.regress import Regress


def ends_in_cost(graph: Graph) -> bool:
    return isinstance(graph.nodes[graph.outputs[-1]].layer, Cost)


def classifies(graph: Graph, cfg: Cfg) -> bool:
    """Not if a user's loss says so, or if a [cost] compares whole maps or single numbers."""
    last = graph.nodes[graph.outputs[-1]]
    if isinstance(last.layer, Loss):
        return last.layer.classifies
    if not ends_in_cost(graph):
        return True
    is_map_or_number = graph.classes == 1 or graph.classes != last.shape[-1]
    return not cfg.net.get("regress", flag, is_map_or_number)


def task_for(graph: Graph, cfg: Cfg, recipe: Recipe) -> Task:
    if recipe.detect is None:
        last = graph.nodes[graph.outputs[-1]]
        head = last.layer if isinstance(last.layer, Head) else Softmax()
        judged = last.inputs[:1] if isinstance(head, Loss) else ()
        *sides, channels = layout = (
            graph.shape(last.inputs[0]) if head is last.layer else last.shape
        )[1:]
        if isinstance(last.layer, Softmax):  # which reads a map channel by channel
            layout = channels, *sides
        common = graph.classes, recipe.label_smoothing, head, layout, judged
        if classifies(graph, cfg):
            return Classify(*common)
        gives_images = math.prod(sides) > 1 or graph.classes == math.prod(graph.input_shape)
        return Regress(
            *common, gives_images and len(graph.input_shape) == 4, recipe.data.pixel_range
        )
    if graph.detectors != graph.heads:
        raise Error("a detector cannot have [softmax] or [cost] too, since they need other targets")
    heads = [graph.outputs.index(number) for number in graph.detectors]
    return Detect(graph.classes, recipe.detect, heads)
