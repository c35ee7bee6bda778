"""Whole graphs: fused and planned on the kernels, against plain on the reference."""

import cProfile
import pstats
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from scipy.special import softmax

import nnet
from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet._support.errors import Error
from nnet.backends import Cpu, Reference
from nnet.ir import operations as op
from tests.helpers import BRANCHING, Stepper, assert_close, cfg_text, graph_of, normal

NET = "[net] height=12 width=12 channels=3 "
RULE = op.UpdateRule(decay=0.01)


def batch(images=6, classes=3):
    return normal(0, images, 12, 12, 3), np.eye(classes)[np.arange(images) % classes]


def exact(words):
    return Stepper(graph_of(words), Reference(), np.float64, fused=False)


def assert_same_training(words, backend, rule=RULE, subdivisions=1, steps=1, tolerance=1e-4):
    x, targets = batch()
    fast, plain = Stepper(graph_of(words), backend), exact(words)
    for step in range(steps):
        losses = [e.train(x, targets, rule, subdivisions, step, 0.01) for e in (fast, plain)]
        assert_close(*losses, tolerance)
        assert_close(fast.weights.gradients, plain.weights.gradients, tolerance)
    assert_close(fast.weights.values, plain.weights.values, tolerance)
    for images in (x, x[:1]):
        for found, expected in zip(fast.predict(images), plain.predict(images), strict=True):
            assert_close(found, expected, tolerance)


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@pytest.mark.parametrize("subdivisions", [1, 4])
def test_a_branching_network_trains_as_the_reference_does(isa, subdivisions):
    assert_same_training(NET + BRANCHING, Cpu(2, isa), subdivisions=subdivisions, steps=2)


@st.composite
def networks(draw):
    """Blocks of sections that keep the map's size, wired at random."""
    activation = st.sampled_from(["linear", "relu", "leaky", "swish", "relu6", "selu"])
    first = "[conv] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky"
    sections, ends = [first], [0]  # the number of each block's last layer
    for _ in range(draw(st.integers(1, 8))):
        earlier = st.sampled_from(ends)
        norm, size = draw(st.integers(0, 1)), draw(st.sampled_from([1, 3]))
        keys = f"filters=8 batch_normalize={norm} activation={draw(activation)}"
        conv, number = f"[conv] {keys} size={size} pad=1", ends[-1] + 1
        options = [
            conv,
            conv,
            f"{conv} groups={draw(st.sampled_from([2, 8]))}",
            f"{conv} {conv} {conv} share_index={number + 1}",
            f"[deconv] {keys} size={size} pad=1",
            f"[maxpool] size=2 stride=2 [deconv] {keys} size=2 stride=2",
            f"{conv} stride=2 [upsample] stride=2",
            f"{conv} [conv] filters=8 size=1 activation=logistic [sam] from=-2",
            f"{conv} [avgpool] [conv] filters=8 activation=logistic [scale_channels] from=-3",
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
        ends.append(ends[-1] + sections[-1].count("["))
    ending = draw(st.sampled_from(["[avgpool]", "[maxpool] size=2 stride=2", ""]))
    words = f"{NET} {' '.join(sections)} {ending} [connected] output=3 activation=linear [softmax]"
    try:
        graph_of(words)
    except Error:  # groups that do not divide a route's channels
        reject()
    return words


def is_clear_of_kinks(words):
    """Float32 can round a value across an activation's kink, where the slope jumps."""
    runner = exact(words)
    outputs = [output for output, _ in runner.inspect(batch()[0], None)]
    fed = (n.inputs[0] for n in runner.graph.nodes if n.layer.kind == "activation")
    return not any(((outputs[n] != 0) & (abs(outputs[n]) < 1e-6)).any() for n in fed)


FROZEN = st.sets(st.integers(0, 40), max_size=6)


def pair(words, frozen):
    """Fused and planned, and plain, both in float64, with these of their parameters frozen."""
    runners = Stepper(graph_of(words), Reference(), np.float64), exact(words)
    for runner in runners:
        for number, parameter in enumerate(runner.graph.parameters().values()):
            parameter.frozen = number in frozen
    return runners


@settings(max_examples=300)
@given(networks(), FROZEN)
def test_fusion_and_memory_planning_change_nothing(words, frozen):
    (x, targets), (fused, plain) = batch(3), pair(words, frozen)
    before = {p: p.value.copy() for p in fused.weights.ranges if p.frozen}
    assert_close(*(e.train(x, targets, RULE, 1, 0, 0.01) for e in (fused, plain)), 1e-10)
    assert_close(fused.weights.gradients, plain.weights.gradients, 1e-10)
    assert_close(fused.predict(x)[0], plain.predict(x)[0], 1e-10)
    assert all((parameter.value == value).all() for parameter, value in before.items())


@settings(max_examples=150)
@given(networks(), FROZEN, st.integers(0, 40))
def test_a_loop_of_ones_own_gets_the_gradients_of_a_step(words, frozen, kept):
    (x, targets), (fused, plain) = batch(3), pair(words, frozen)
    logits = len(fused.graph.nodes) - 2
    kept %= logits
    _, expected = plain.inspect(x, targets)[kept]
    plain.train(x, targets, RULE, 1, 0, 0)
    tape, outputs = fused.forward(x, True, [logits], [kept])
    found = fused.backward(tape, {logits: (softmax(outputs[logits], 1) - targets) / len(x)})
    assert_close(found[kept], np.zeros_like(found[kept]) if expected is None else expected, 1e-9)
    learned = [
        np.concatenate([p.grad.ravel() for p in runner.weights.ranges if p.role != "statistic"])
        for runner in (fused, plain)
    ]
    assert_close(*learned, 1e-9)
    for name, parameter in fused.graph.parameters().items():
        if parameter.role == "statistic" and parameter in tape.parameters:
            assert_close(parameter.value, plain.graph.parameters()[name].value, 1e-9)


@settings(max_examples=100)
@given(networks().filter(is_clear_of_kinks))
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
    runner = exact(f"{NET} [conv] filters=2 size=3 [connected] output=3 activation=linear {head}")
    x, targets = batch()
    values, still = runner.weights.values, op.UpdateRule()
    direction = normal(3, len(values), dtype=np.float64)
    runner.train(x, targets, still, 1, 0, 0)
    slope, losses = runner.weights.gradients @ direction, []
    for step in (1e-7, -2e-7):
        values += step * direction
        losses.append(runner.train(x, targets, still, 1, 0, 0))
    assert slope == pytest.approx(factor * (losses[0] - losses[1]) / 2e-7, rel=1e-5)


def test_shared_filters_gather_both_gradients():
    conv = "[conv] filters=3 size=3 pad=1 batch_normalize=1 activation=tanh"
    shared, apart = (
        exact(f"{NET} {conv} {conv} {key} [avgpool] [softmax]") for key in ("share_index=0", "")
    )
    first, second = (apart.graph.parameters()[f"{n}.convolutional.weight"] for n in (0, 1))
    second.value = first.value
    for runner in (shared, apart):
        runner.train(*batch(), RULE, 1, 0, 0)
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
    assert_close(parts.weights.values, whole.weights.values, 1e-12)


def test_running_statistics_move_once_toward_the_mean_over_subdivisions():
    runner = Stepper(graph_of(NET + "[batchnorm] [avgpool] [softmax]"), Cpu())
    x, targets = batch(7)
    runner.train(x, targets, RULE, 3, 0, 0.1)
    variances = [part.var((0, 1, 2)) for part in np.array_split(x, 3)]
    assert_close(
        runner.graph.parameters()["0.batchnorm.variance"].value, 0.9 + 0.1 * np.mean(variances, 0)
    )


def test_a_loss_that_is_not_finite_changes_nothing():
    runner = Stepper(graph_of(NET + BRANCHING), Cpu())
    before, (x, targets) = runner.weights.values.copy(), batch()
    x[0, 0, 0] = np.nan
    assert np.isnan(runner.train(x, targets, RULE, 1, 0, 0.1))
    assert (runner.weights.values == before).all() and not any(
        m.velocity.any() for m in runner.optimizer(RULE).moments.values()
    )


def test_a_chain_of_blocks_needs_no_pointwise_pass_of_its_own():
    block = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky "
    words = f"{NET} {block} {block} [maxpool] size=2 stride=2 {block} [avgpool] [softmax]"
    runner = Stepper(graph_of(words), Cpu())
    for program in (
        runner.step_program(4, 16, RULE),
        runner.prediction(4).program,
    ):
        assert not {step.kernel for step in program.steps} & {"pointwise", "reference"}


def test_routes_copy_nothing_and_memory_grows_with_what_backward_needs():
    block = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky "
    words = f"{NET} {block} {f'{block} [route] layers=-1,-2 ' * 12} [avgpool] [softmax]"
    runner = Stepper(graph_of(words), Cpu())
    assert "pointwise" not in {step.kernel for step in runner.prediction(4).program.steps}
    steps = runner.step_program(4, 208, RULE).steps
    maps = [t.array for step in steps for t in step.operation.writes if t.shape[1:3] == (12, 12)]
    bounds = np.array([np.lib.array_utils.byte_bounds(array) for array in maps])
    # Each block's raw and joined output, and two gradients of the widest route.
    assert np.ptp(bounds) <= 4.1 * (4 * 12 * 12 * 208 * 4)


def test_a_step_allocates_no_buffers():
    runner = Stepper(graph_of(NET + BRANCHING), Cpu())
    x, targets = batch(64)
    runner.train(x, targets, RULE, 2, 0, 0.01)
    tracemalloc.start()
    runner.train(x, targets, RULE, 2, 1, 0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8192


def test_building_and_planning_take_calls_in_proportion_to_the_layers():
    def calls(blocks):
        block = "[conv] filters=4 size=1 batch_normalize=1 activation=relu [shortcut] from=-2 "
        Path("deep.cfg").write_text(
            cfg_text(f"{NET} freeze=1 [conv] filters=4 {block * blocks} [avgpool] [softmax]")
        )
        with cProfile.Profile() as profile:
            nnet.load("deep.cfg").train_step(batch(2)[0], [0, 1])
        return pstats.Stats(profile).total_calls

    calls(1)  # fills the caches
    assert calls(320) < 9 * calls(40)
