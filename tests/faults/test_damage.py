"""A damaged file is either used or refused by name."""

import random

import pytest

from nnet import limits
from tests.faults.damage import FORMATS, attempt, damaged


@pytest.mark.parametrize("name", FORMATS)
def test_only_our_own_error_comes_of_it(name, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda *_: 0)  # keeps networks small
    samples, rng = FORMATS[name](), random.Random(0)
    assert [sample for sample in samples if not attempt(sample, sample.content)] == []
    used = [attempt(s, damaged(s.content, rng)) for s in rng.choices(samples, k=300)]
    assert 0 < sum(used) < len(used)
