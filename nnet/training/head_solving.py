"""Solves for a network's last layer, from features that are computed once for each image."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from nnet._support.arrays import Array, assign
from nnet._support.errors import Error, Fault, TrainingError, file_errors
from nnet._support.ranks import Ranks
from nnet.data import Loader
from nnet.data.loader import antialiases, changed_loader, order_for
from nnet.data.sources import describe
from nnet.ir.parameter import value_of
from nnet.layers import Connected, Linear
from nnet.learner.average import MovingAverage
from nnet.learner.learner import Learner
from nnet.models.graph import Node
from nnet.training.linear_fit import Examples, fit_linear

COUNTED_DRAWS = 1 << 20  # of the sampler, which give each image its weight


def solved_layer(learner: Learner) -> Node:
    """The layer before the head, if it is one that can be solved for."""
    graph = learner.model.graph
    node = graph.nodes[graph.last_output.inputs[0]]
    is_linear = isinstance(node.layer, Linear | Connected) and node.layer.bias
    is_row = math.prod(node.shape) == node.shape[-1] and len(graph.heads) == 1
    if not (is_linear and is_row and learner.task.row_loss):
        text = (
            "solve_head needs a linear last layer with a bias, for classes, labels or measurements"
        )
        raise Error(Fault(learner.settings.net.place_of("solve_head"), text))
    return node


def solve_head(learner: Learner, loader: Loader, ranks: Ranks, check: Callable[[], None]) -> float:
    """Sets the last layer, alike on all ranks, and returns its loss. `check` may raise to stop."""
    node, runner, loss_of = solved_layer(learner), learner.model.runner, learner.task.row_loss
    weight, bias = (node.layer.parameters[name] for name in ("weight", "bias"))
    assert loss_of is not None
    with _table(len(loader.source), sum(weight.shape), learner.recipe.data.cache_mb) as table:
        is_read = _fill(table, learner, node, loader, ranks, check)
        examples = Examples(
            table[:, : weight.shape[0]], table[:, weight.shape[0] :], _draws(loader) * is_read
        )
        with ranks.sharing_errors():
            solution = fit_linear(examples, loss_of, check)
    assign(value_of(weight), solution.weight.astype(np.float32))
    assign(value_of(bias), solution.bias.astype(np.float32))
    runner.parameters_changed()
    if learner.state.average:  # it began before the head was solved
        learner.state.average = MovingAverage(runner)
        learner.state.average.set_training(True)
    return solution.loss


@contextmanager
def _table(rows: int, columns: int, cache_mb: float) -> Iterator[Array]:
    """Room for each image's features and targets: in memory up to `cache_mb`, and else on disk."""
    if 4 * rows * columns <= cache_mb * 2**20:
        yield np.zeros((rows, columns), np.float32)
        return
    with file_errors(tempfile.gettempdir(), "keep the features"), tempfile.TemporaryFile() as file:
        for _ in range(
            rows
        ):  # a full disk shows now, and would kill a program that writes to a map
            file.write(bytes(4 * columns))
        yield np.memmap(file, np.float32, "r+", shape=(rows, columns))


def _fill(
    table: Array,
    learner: Learner,
    node: Node,
    loader: Loader,
    ranks: Ranks,
    check: Callable[[], None],
) -> Array:
    """Passes each image through the backbone, without augmentation. Tells which could be read."""
    model, is_read = learner.model, np.zeros(len(table), bool)
    plain = changed_loader(
        loader,
        batch=model.predicted_at_once * ranks.size,
        augment=loader.augment if callable(loader.augment) else None,
        antialias=antialiases(loader),
        sampler="sequential",
        weights=None,
        epochs=1,
    )
    plain.skipped, runner = loader.skipped, model.runner
    before = runner.training_compiler.precision, runner.compiler.precision
    model.set_precisions(before[0], before[0])
    try:
        batches = iter(plain)
        for _ in range(math.ceil(len(table) / plain.batch)):
            with ranks.sharing_errors():
                check()
                batch = next(batches)
                (found,), rows = (
                    model.outputs(model.from_loader(batch.images), node.inputs),
                    table[:0],
                )
                if count := len(found):
                    targets = learner.task.targets.encode(batch.targets, count)
                    rows = np.hstack([found.reshape(count, -1), targets])
                if len(faulty := np.argwhere(~np.isfinite(found))):
                    place = describe(loader.source, batch.indices[faulty[0, 0]])
                    raise TrainingError(f"{place}: its features are not finite; are its pixels?")
            for indices, theirs in ranks.gather((batch.indices, np.array(rows))):
                table[indices], is_read[indices] = theirs, True
    finally:
        plain.close()
        model.set_precisions(*before)
    return is_read


def _draws(loader: Loader) -> Array:
    """How often the sampler draws each image in an epoch, on average."""
    count = len(loader.source)
    drawn = order_for(loader)(0, count * min(max(1, COUNTED_DRAWS // count), 100))
    return np.bincount(drawn, minlength=count) * (count / len(drawn))
