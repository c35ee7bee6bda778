import itertools
import threading

import numpy as np
import pytest

import nnet
from nnet.data import Loader
from nnet.data.loader import changed_loader
from nnet.data.sources import Arrays
from tests.helpers import stripes


def arrays(count=103):
    images, labels = stripes(count, 0)
    return Arrays(images[..., None], "stripes", labels=labels)


def contents(batches, count=12):
    return [
        (b.images.tobytes(), b.targets.tolist(), b.indices.tolist())
        for b in itertools.islice(batches, count)
    ]


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    def loader(source, seed=0, workers=0):
        return Loader(source, 16, augment={"flip": 1, "shift": 2}, seed=seed, workers=workers)

    expected = contents(loader(arrays()))
    assert (
        contents(loader(arrays(), workers=1)) == contents(loader(arrays(), workers=4)) == expected
    )
    assert contents(loader(list(arrays()), workers=2)) == expected  # one image at a time
    assert contents(changed_loader(loader(arrays(), workers=3)).from_step(7), 5) == expected[7:]
    assert contents(loader(arrays(), seed=1)) != expected


def test_a_batchs_memory_is_used_again_only_when_no_view_of_it_is_left():
    expected = [batch.images[1:, 2].copy() for batch in Loader(arrays(), 8, epochs=3, workers=0)]
    kept, places = {}, set()
    for number, batch in enumerate(Loader(arrays(), 8, epochs=3, workers=2)):
        places.add(batch.images.ctypes.data)
        if number % 10 == 0:
            kept[number] = memoryview(batch.images[1:][:, 2])
    assert all((np.asarray(view) == expected[number]).all() for number, view in kept.items())
    assert len(places) <= len(kept) + 5


def test_epochs_are_whole_and_differently_shuffled():
    batches = list(Loader(arrays(), 10, epochs=3))
    epochs = np.concatenate([batch.indices for batch in batches]).reshape(3, 103)
    assert (np.sort(epochs) == np.arange(103)).all() and len({e.tobytes() for e in epochs}) == 3
    assert [len(batch.images) for batch in batches] == [10] * 30 + [9]
    first = batches[0]
    assert (first.images == arrays().images[first.indices] / np.float32(255)).all()
    assert (first.targets == first.indices % 3).all()


def test_shards_join_into_the_whole_batch():
    options = {"batch": 10, "augment": {"shift": 2}, "epochs": 1}
    shards = [Loader(arrays(), shard=(rank, 4), **options) for rank in range(4)]
    for whole, *parts in zip(Loader(arrays(), **options), *shards, strict=True):
        assert (np.concatenate([part.images for part in parts]) == whole.images).all()


def test_a_function_gives_each_epochs_order():
    batches = Loader(arrays(), 4, sampler=lambda epoch: range(epoch, 2 * epoch + 3), epochs=3)
    assert [b.indices.tolist() for b in batches] == [[0, 1, 2, 1], [2, 3, 4, 2], [3, 4, 5, 6]]


def test_flips_and_shifts_are_all_drawn_and_fill_with_black():
    image = np.arange(1, 21, dtype=np.float32).reshape(4, 5, 1)
    batch = next(iter(Loader([(image, 0)], 400, augment={"flip": 1, "shift": 1})))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    windows = [padded[y : y + 4, x : x + 5] for y in range(3) for x in range(3)]
    expected = {view.tobytes() for window in windows for view in (window, window[:, ::-1])}
    assert {found.tobytes() for found in batch.images} == expected


def test_an_augmenting_function_gets_its_own_image_and_random_numbers():
    def brighten(image, target, rng):
        image += rng.random(dtype=np.float32)
        return image, target + 1

    source = [(np.zeros((2, 2, 1), np.float32), 0)]
    batch = next(iter(Loader(source, 16, augment=brighten)))
    assert (
        len(np.unique(batch.images)) == 16 and (batch.targets == 1).all() and not source[0][0].any()
    )


def test_batches_are_made_ahead_on_other_threads():
    class Watched(list):
        def __getitem__(self, index):
            if index == 5:
                assert threading.current_thread() is not threading.main_thread()
                reached.set()
            return super().__getitem__(index)

    reached = threading.Event()
    batches = iter(Loader(Watched(arrays()), 4, sampler="sequential"))
    next(batches)
    assert reached.wait(10)


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(nnet.Error, match=r"absent\.png: cannot read the image"):
        list(Loader([("absent.png", 0)], 2, size=(4, 4), channels=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "shufle"}, "'shuffle'"),
        ({"sampler": lambda epoch: [103]}, "from 0 to 102"),
        ({"augment": {"flips": 1}}, "'flip'"),
        ({"shard": (2, 2)}, "rank < ranks"),
        ({"batch": 0}, "from 1 to"),
        ({"batch": 8.0}, "whole number"),
        ({"workers": -1}, "from 0 to"),
        ({"size": 28}, "height, width"),
        ({"augment": lambda image, target, rng: image}, "must be .image, target"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nnet.Error, match=message):
        next(iter(Loader(arrays(), **options)))


@pytest.mark.parametrize("source", ["photos", 3, stripes(6, 0)[0], []])
def test_what_is_not_a_source_is_refused(source):
    with pytest.raises(nnet.Error, match="source"):
        Loader(source)
