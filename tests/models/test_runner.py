"""Whole graphs: fused and planned on the kernels, against plain on the reference."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet._support.errors import Error
from nnet.backends import Cpu, Reference
from nnet.ir import operations as op
from nnet.models.runner import Executor
from tests.helpers import BRANCHING, assert_close, graph_of, normal

NET = "[net] height=12 width=12 channels=3 "
RULE = op.UpdateRule(decay=0.01)


def batch(images=6, classes=3):
    return normal(0, images, 12, 12, 3), np.eye(classes)[np.arange(images) % classes]


def exact(words):
    return Executor(graph_of(words), Reference(), np.float64, fused=False)


def assert_same_training(words, backend, rule=RULE, subdivisions=1, steps=1, tolerance=1e-4):
    x, targets = batch()
    fast, plain = Executor(graph_of(words), backend), exact(words)
    for step in range(steps):
        losses = [e.train(x, targets, rule, subdivisions, step, 0.01) for e in (fast, plain)]
        assert_close(*losses, tolerance)
        assert_close(fast.buffers.gradients, plain.buffers.gradients, tolerance)
    assert_close(fast.buffers.values, plain.buffers.values, tolerance)
    for images in (x, x[:1]):
        for found, expected in zip(fast.predict(images), plain.predict(images), strict=True):
            assert_close(found, expected, tolerance)


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@pytest.mark.parametrize("subdivisions", [1, 4])
def test_a_branching_network_trains_as_the_reference_does(isa, subdivisions):
    assert_same_training(NET + BRANCHING, Cpu(2, isa), subdivisions=subdivisions, steps=2)


@st.composite
def networks(draw):
    """Sections that keep the map's size, wired at random."""
    activation = st.sampled_from(["linear", "relu", "leaky", "swish", "relu6", "selu"])
    sections = ["[conv] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky"]
    for number in range(1, draw(st.integers(2, 9))):
        earlier = st.integers(0, number - 1)
        norm, size = draw(st.integers(0, 1)), draw(st.sampled_from([1, 3]))
        conv = f"[conv] filters=8 size={size} pad=1 batch_normalize={norm}"
        conv += f" activation={draw(activation)}"
        options = [
            conv,
            conv,
            f"{conv} groups={draw(st.sampled_from([2, 8]))}",
            f"[shortcut] from={draw(earlier)} activation={draw(activation)}",
            f"[shortcut] from={draw(earlier)},{draw(earlier)} beta=0.5",
            f"[route] layers={draw(earlier)}",
            f"[route] layers=-1,{draw(earlier)}",
            f"[route] layers={draw(earlier)},-1",
            f"[route] layers=-1,{draw(earlier)} groups=2 group_id=1",
            "[batchnorm]",
            "[dropout]",
            "[maxpool] size=2 stride=1",
            f"[activation] activation={draw(activation)}",
        ]
        sections.append(draw(st.sampled_from(options)))
    ending = draw(st.sampled_from(["[avgpool]", "[maxpool] size=2 stride=2", ""]))
    words = f"{NET} {' '.join(sections)} {ending} [connected] output=3 activation=linear [softmax]"
    try:
        graph_of(words)
    except Error:  # groups that do not divide a route's channels
        reject()
    return words


@settings(max_examples=300)
@given(networks())
def test_fusion_and_memory_planning_change_nothing(words):
    x, targets = batch(3)
    fused, plain = Executor(graph_of(words), Reference(), np.float64), exact(words)
    assert_close(*(e.train(x, targets, RULE, 1, 0, 0.01) for e in (fused, plain)), 1e-10)
    assert_close(fused.buffers.gradients, plain.buffers.gradients, 1e-10)
    assert_close(fused.predict(x)[0], plain.predict(x)[0], 1e-10)


@settings(max_examples=100)
@given(networks())
def test_kernels_run_every_fused_stage(words):
    assert_same_training(words, Cpu(2), tolerance=1e-3)


@pytest.mark.parametrize(
    ("head", "factor"),
    [
        ("[softmax]", 1),
        ("[softmax] [cost]", 1),
        ("[softmax] temperature=2", 2),
        ("[cost]", 0.5),
        ("[cost] type=L1 scale=3", 3),
        ("[cost] type=smooth", 0.5),
        ("[cost] type=masked", 0.5),
        ("[softmax] [route] layers=0 [connected] output=3 [softmax]", 1),
        ("[softmax] [connected] output=3 [softmax]", 1),
    ],
)
def test_a_heads_gradient_is_darknets_multiple_of_the_derivative(head, factor):
    executor = exact(f"{NET} [conv] filters=2 size=3 [connected] output=3 activation=linear {head}")
    x, targets = batch()
    values, still = executor.buffers.values, op.UpdateRule()
    direction = normal(3, len(values), dtype=np.float64)
    executor.train(x, targets, still, 1, 0, 0)
    slope, losses = executor.buffers.gradients @ direction, []
    for step in (1e-7, -2e-7):
        values += step * direction
        losses.append(executor.train(x, targets, still, 1, 0, 0))
    assert slope == pytest.approx(factor * (losses[0] - losses[1]) / 2e-7, rel=1e-5)


def test_shared_filters_gather_both_gradients():
    conv = "[conv] filters=3 size=3 pad=1 batch_normalize=1 activation=tanh"
    shared, apart = (
        exact(f"{NET} {conv} {conv} {key} [avgpool] [softmax]") for key in ("share_index=0", "")
    )
    first, second = (apart.graph.parameters()[f"{n}.convolutional.weight"] for n in (0, 1))
    second.value = first.value
    for executor in (shared, apart):
        executor.train(*batch(), RULE, 1, 0, 0)
    assert_close(
        shared.graph.parameters()["0.convolutional.weight"].grad, first.grad + second.grad, 1e-12
    )


def test_subdivisions_drop_nothing_and_draw_the_same_dropout():
    words = NET + "[conv] filters=4 size=3 activation=relu [dropout] [connected] output=3 [softmax]"
    whole, parts = exact(words), exact(words)
    x, targets = batch(7)
    assert_close(
        parts.train(x, targets, RULE, 3, 0, 0.1), whole.train(x, targets, RULE, 1, 0, 0.1), 1e-12
    )
    assert_close(parts.buffers.values, whole.buffers.values, 1e-12)


def test_running_statistics_move_once_toward_the_mean_over_subdivisions():
    executor = Executor(graph_of(NET + "[batchnorm] [avgpool] [softmax]"), Cpu())
    x, targets = batch(7)
    executor.train(x, targets, RULE, 3, 0, 0.1)
    variances = [part.var((0, 1, 2)) for part in np.array_split(x, 3)]
    assert_close(
        executor.graph.parameters()["0.batchnorm.variance"].value, 0.9 + 0.1 * np.mean(variances, 0)
    )


def test_a_loss_that_is_not_finite_changes_nothing():
    executor = Executor(graph_of(NET + BRANCHING), Cpu())
    before, (x, targets) = executor.buffers.values.copy(), batch()
    x[0, 0, 0] = np.nan
    assert np.isnan(executor.train(x, targets, RULE, 1, 0, 0.1))
    assert (executor.buffers.values == before).all() and not executor.buffers.velocity.any()


def test_a_chain_of_blocks_needs_no_pointwise_pass_of_its_own():
    block = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky "
    words = f"{NET} {block} {block} [maxpool] size=2 stride=2 {block} [avgpool] [softmax]"
    executor = Executor(graph_of(words), Cpu())
    for program in (
        executor.training((4, *executor.graph.input_shape[1:]), (16,), RULE, 1).passes[0].program,
        executor.inference(4).program,
    ):
        assert not {step.kernel for step in program.steps} & {"pointwise", "reference"}


def test_routes_copy_nothing_and_memory_grows_with_what_backward_needs():
    block = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky "
    words = f"{NET} {block} {f'{block} [route] layers=-1,-2 ' * 12} [avgpool] [softmax]"
    executor = Executor(graph_of(words), Cpu())
    assert "pointwise" not in {step.kernel for step in executor.inference(4).program.steps}
    steps = (
        executor.training((4, *executor.graph.input_shape[1:]), (208,), RULE, 1)
        .passes[0]
        .program.steps
    )
    maps = [t.array for step in steps for t in step.operation.writes() if t.shape[1:3] == (12, 12)]
    bounds = np.array([np.lib.array_utils.byte_bounds(array) for array in maps])
    # Each block's raw and joined output, and two gradients of the widest route.
    assert np.ptp(bounds) <= 4.1 * (4 * 12 * 12 * 208 * 4)


def test_a_step_allocates_no_buffers():
    executor = Executor(graph_of(NET + BRANCHING), Cpu())
    x, targets = batch(64)
    executor.train(x, targets, RULE, 2, 0, 0.01)
    tracemalloc.start()
    executor.train(x, targets, RULE, 2, 1, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192
