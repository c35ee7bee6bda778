"""Predictions whose layers go through the cache together, or read their source in place."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nnet
from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet.backends import Cpu, Reference
from nnet.backends.cpu import chains
from nnet.models.runner import Runner
from tests.helpers import assert_close, graph_of, normal

activations = st.sampled_from(["linear", "relu", "leaky", "relu6", "swish"])


@st.composite
def stacks(draw):
    """The words of a cfg."""
    channels = draw(st.sampled_from([3, 16, 20]))
    height, width = draw(st.integers(6, 45)), draw(st.integers(6, 45))
    words = [f"[net] height={height} width={width} channels={channels}"]
    for _ in range(draw(st.integers(2, 5))):
        kind = draw(st.sampled_from(["1x1", "window", "depthwise", "pool", "residual"]))
        size, stride = draw(st.integers(1, 5)), draw(st.sampled_from([1, 1, 2, 3]))
        window = f"size={size} stride={stride} padding={draw(st.sampled_from([0, 0, 1, 2, 5]))}"
        ending = f"batch_normalize={draw(st.integers(0, 1))} activation={draw(activations)}"
        filters = draw(st.sampled_from([5, 16, 32, 48, 144]))
        if kind == "pool":
            section = draw(st.sampled_from(["maxpool", "local_avgpool"]))
            words.append(f"[{section}] size={size} stride={stride}")
        elif kind == "depthwise":
            window += f" dilation={draw(st.integers(1, 2))} groups={channels}"
            words.append(f"[convolutional] filters={channels} {window} {ending}")
        elif kind == "residual":
            words.append(f"[convolutional] filters={filters} size=1 {ending}")
            words.append(
                f"[convolutional] filters={filters} size=3 pad=1 groups={filters} {ending}"
            )
            words.append(f"[convolutional] filters={channels} size=1 activation=linear")
            words.append("[shortcut] from=-4 activation=relu" * (len(words) > 4))
        else:
            window = window if kind == "window" else f"size=1 stride={stride}"
            words.append(f"[convolutional] filters={filters} {window} {ending}")
            channels = filters
    return " ".join(words)


def predicted(words, x, backend, precision, chains_pay):
    runner = Runner(graph_of(words), backend)
    runner.set_precisions("float32", precision)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chains, "_pays", lambda *_: chains_pay)
        runner.predict(np.full_like(x, np.nan))  # leaves nothing of use in the rings
        return runner.predict(x)[0]


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@pytest.mark.parametrize("precision", ["float32", "mixed", "int8"])
@settings(max_examples=60)
@given(stacks(), st.sampled_from([1, 1, 2, 3, 5]))
def test_a_chain_changes_no_bit(isa, precision, words, images):
    try:
        x = normal(0, images, *graph_of(words).input_shape[1:])
    except nnet.Error:
        assume(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Cpu, "always_rounds", True)
        apart = predicted(words, x, Cpu(2, isa), precision, chains_pay=False)
        for threads in (1, 3, 24):
            chained = predicted(words, x, Cpu(threads, isa), precision, chains_pay=True)
            assert chained.tobytes() == apart.tobytes()
    if precision == "float32":
        assert_close(apart, Runner(graph_of(words), Reference(), np.float64).predict(x)[0], 1e-4)


@pytest.mark.parametrize(
    "middle", ["[convolutional] filters=16 groups=16", "[maxpool]", "[convolutional] filters=16"]
)
def test_a_link_with_a_window_of_one_pixel(middle):
    conv = "[convolutional] filters=16 size=1"
    words, x = (
        f"[net] height=28 width=17 channels=16 {conv} {middle} size=1 {conv}",
        normal(0, 2, 28, 17, 16),
    )
    chained, apart = (predicted(words, x, Cpu(2), "float32", pays) for pays in (True, False))
    assert chained.tobytes() == apart.tobytes()


BLOCK = """
    [net] height=64 width=64 channels=16
    [convolutional] filters=64 size=1 batch_normalize=1 activation=relu
    [convolutional] filters=64 size=3 pad=1 groups=64 batch_normalize=1 activation=relu
    [convolutional] filters=16 size=1 batch_normalize=1 activation=linear
"""


def test_a_depthwise_layer_joins_both_of_its_neighbours_unless_its_result_is_wanted():
    runner = Runner(graph_of(BLOCK), Cpu(2))

    def kernels(*ends):
        steps = runner.prediction(1, ends).program.steps
        return [step.kernel for step in steps if step.kernel != "compiled"]

    assert kernels() == ["direct, chained", "depthwise, chained", "direct, chained"]
    assert kernels(5, 7) == ["direct, chained", "depthwise, chained", "direct"]
