"""The plan of a program's memory."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnet.engine.memory import Layout, _pack, _Slot
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20), st.integers(1, 9)), max_size=30))
def test_each_slot_takes_the_lowest_place_that_is_free_for_its_whole_life(lives):
    slots = [_Slot(first, first + length, size) for first, length, size in lives]
    taken = np.zeros((61, 300), bool)
    for slot, offset in zip(slots, _pack(slots), strict=True):
        life = taken[slot.first : slot.last + 1]
        assert offset == next(n for n in itertools.count() if not life[:, n : n + slot.size].any())
        life[:, offset : offset + slot.size] = True


def overwrites(before, after):
    given, x, y = (
        Tensor.of(np.zeros((4, 64), before)),
        Tensor((4, 64), before),
        Tensor((4, 64), after),
    )
    layout = Layout([op.Pointwise(given, op.Store(x)), op.Pointwise(x, op.Store(y))], [y])
    layout.place(np.zeros(layout.nbytes, np.uint8))
    return np.shares_memory(x.array, y.array)


def test_a_result_overwrites_its_operand_only_if_their_types_agree():
    assert overwrites(np.float32, np.float32)
    assert not overwrites(np.int16, np.float32) and not overwrites(np.float32, np.int16)
