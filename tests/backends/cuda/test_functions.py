"""Functions and layers that have no CUDA kernel run there as array code, with the CPU's results."""

import pytest

import nnet
from nnet._support.arrays import on_host
from tests.helpers import assert_close, normal, stripes
from tests.layers.composed import LAYERS, Block
from tests.ops.cases import CASES
from tests.ops.running import assert_all_close, both_passes

pytestmark = [pytest.mark.standin, pytest.mark.usefixtures("strict")]
ONE_OF_EACH = {case.text: case for case in reversed(CASES)}


@pytest.mark.parametrize("case", ONE_OF_EACH.values(), ids=repr)
def test_every_function(case, device):
    found, expected = (
        both_passes(nnet.compile(case.function(), device=where), case.arrays())
        for where in (device, "cpu")
    )
    assert_all_close(found, expected, 1e-4)


def test_a_network_of_layers_with_call_trains_as_on_the_cpu(make_cfg, device):
    (images, labels), cfg = stripes(6, 0), make_cfg(LAYERS)
    networks = [nnet.load(cfg, device=where) for where in (device, "cpu")]
    for _ in range(2):
        assert_close(*(net.train_step(images[..., None], labels) for net in networks), 1e-4)


def test_a_loop_by_hand_on_cupy_arrays(cupy):
    def losses(device, x):
        block = Block(8, 2)
        loss_of = nnet.compile(lambda x: (block(x) ** 2).mean(), device=device)
        optimizer = nnet.optim.SGD(block, 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            yield float(on_host(loss_of.backprop(x)))
            optimizer.step()

    x = normal(0, 2, 5, 8)
    assert_close(list(losses("cuda", cupy.asarray(x))), list(losses("cpu", x)), 1e-4)
