import itertools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnet
from nnet._support import random
from nnet.data import Loader, samplers
from nnet.data.loader import changed_loader
from nnet.data.samplers import Cycle, order_of, read_order, read_weights
from nnet.data.sources import Arrays


def source_of(labels):
    return Arrays(np.zeros((len(labels), 1, 1, 1), np.uint8), "test", labels=np.array(labels))


def options_for(name, count):
    others = {
        "weighted": {"weights": np.arange(count) + 1},
        "function": {"sampler": lambda epoch: np.arange(count + epoch % 3) % count},
        "file": {"sampler": Cycle(np.arange(count)[::-1], count)},
    }
    return others.get(name, {"sampler": name})


ALL = ["shuffle", "sequential", "class_aware", "weighted", "function", "file"]


@given(st.sampled_from(ALL), st.integers(1, 40), st.integers(1, 17), st.integers(1, 7))
def test_shards_are_disjoint_and_complete(name, count, batch, ranks):
    source = source_of(np.arange(count) % 3)
    options = {"batch": batch, "epochs": 3, "workers": 0, **options_for(name, count)}
    shards = [Loader(source, shard=(rank, ranks), **options) for rank in range(ranks)]
    drawn = []
    for whole, *parts in zip(Loader(source, **options), *shards, strict=True):
        expected = np.array_split(whole.indices, ranks)
        assert [part.indices.tolist() for part in parts] == [part.tolist() for part in expected]
        drawn += whole.indices.tolist()
    assert len(drawn) == 3 * count + 3 * (name == "function")
    if name in ("shuffle", "sequential", "file"):
        assert (np.sort(np.reshape(drawn, (3, count))) == np.arange(count)).all()


@pytest.mark.parametrize("name", ["shuffle", "class_aware", "weighted"])
@pytest.mark.parametrize("count", [103, 96])
def test_every_rank_sees_every_image_over_time_and_seeds_differ(name, count):
    source, firsts = source_of(np.arange(count) % 3), set()
    options = {"weights": np.ones(count)} if name == "weighted" else {"sampler": name}
    for rank, seed in itertools.product(range(4), range(2)):
        loader = Loader(source, 32, seed=seed, shard=(rank, 4), epochs=60, workers=0, **options)
        drawn = np.concatenate([batch.indices for batch in loader])
        assert np.bincount(drawn, minlength=count).min() > 0
        firsts.add(drawn[:20].tobytes())
    assert len(firsts) == 8


@pytest.mark.parametrize("name", ALL)
def test_any_stretch_is_found_without_those_before(name, monkeypatch):
    def order():
        options = {"sampler": "shuffle", "weights": None} | options_for(name, 23)
        return order_of(
            options["sampler"], source_of(np.arange(23) ** 2 % 5), 1, None, options["weights"]
        )

    monkeypatch.setattr(samplers, "DRAWN_AT_ONCE", 16)
    stream, running = order()(0, 700), order()
    for start in range(0, 690, 7):
        assert (order()(start, start + 7) == stream[start : start + 7]).all()
        assert (running(start, start + 7) == stream[start : start + 7]).all()


@pytest.mark.parametrize("name", [name for name in ALL if name != "function"])
def test_a_far_step_costs_no_more_random_numbers_than_the_first(name, monkeypatch):
    def counted(*key):
        drawn.append((result := bits(*key)).size)
        return result

    bits, drawn = random.bits, []
    monkeypatch.setattr(random, "bits", counted)
    loader = Loader(source_of(np.arange(1000) % 7), 64, workers=0, **options_for(name, 1000))
    assert len(next(changed_loader(loader).from_step(10**12)).indices) == 64 and sum(drawn) < 50_000


def test_a_function_is_asked_once_for_each_earlier_epoch():
    asked = []
    loader = Loader(
        source_of([0] * 9), 3, sampler=lambda e: asked.append(e) or iter(range(9)), workers=0
    )
    assert next(changed_loader(loader).from_step(10)).indices.tolist() == [3, 4, 5] and asked == [
        0,
        1,
        2,
        3,
    ]


def test_class_aware_sampling_goes_through_shuffled_classes_and_shuffled_images():
    labels = np.repeat([0, 1, 3], [1000, 10, 1])  # class 2 is empty
    drawn = order_of("class_aware", source_of(labels), 0, None)(0, 60_000)
    rounds = labels[drawn].reshape(-1, 3)
    assert (np.sort(rounds) == [0, 1, 3]).all() and len(np.unique(rounds, axis=0)) == 6
    for label in (0, 1):
        members = np.flatnonzero(labels == label)
        passes = drawn[labels[drawn] == label].reshape(-1, len(members))
        assert (np.sort(passes) == members).all()
        assert len(np.unique(passes, axis=0)) > 0.99 * len(passes)


@pytest.mark.parametrize(
    "labels", [[[0], [0, 2], [], [0]], np.array([[1, 0, 0], [1, 0, 1], [0, 0, 0], [1, 0, 0]])]
)
def test_images_of_several_classes_or_none(labels):
    source = type("Source", (list,), {"labels": labels})([(None, None)] * 4)
    counts = np.bincount(order_of("class_aware", source, 0, None)(0, 90))
    assert counts.tolist() == [10, 40, 30, 10]


def test_weights_set_the_chances():
    drawn = order_of("shuffle", source_of([0] * 5), 0, None, [0, 1, 0, 3, 0])(0, 40_000)
    counts = np.bincount(drawn, minlength=5)
    assert counts[::2].tolist() == [0, 0, 0] and counts[3] / counts[1] == pytest.approx(3, 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "2 sample weights, for 3 images"),
        ({"weights": [1, -1, 1]}, "at least 0"),
        ({"weights": [0, 0, 0]}, "not all 0"),
        ({"weights": ["a", "b", "c"]}, "must be numbers"),
        ({"weights": [1, 1, 1], "sampler": "class_aware"}, "for the weighted sampler"),
        ({"sampler": "weighted"}, "needs sample weights"),
        ({"sampler": [0, 1]}, "or a function"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nnet.Error, match=message):
        Loader(source_of([0, 1, 2]), **options)


def test_files_of_indices_and_weights():
    path = Path("a.txt")
    for text, expected in [("2\r\n\r\n0 \r\n1", 1), ("\ufeff2, 0 # first\n1", 2)]:
        path.write_bytes(text.encode())
        assert (read_order(path, 3)[0].tolist(), read_order(path, 3)[1]) == ([2, 0, 1], expected)
    with pytest.raises(nnet.Error, match=r"a\.txt:1: expected indices from 0 to 1, not '2'"):
        read_order(path, 2)
    path.write_text("0,5\n\n1e1\n")
    assert read_weights(path).tolist() == [0.5, 10]
    path.write_text("1\n1,000\n")
    with pytest.raises(nnet.Error, match=r"a\.txt:2: expected one number"):
        read_weights(path)
