"""A loader's threads, memory and errors."""

import gc
import itertools
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data import Loader, open_data
from nnet.data.sources import Files
from tests.helpers import ROOT
from tests.systems import open_files

IMAGE = np.zeros((4, 4, 3), np.uint8)


class Watched:
    def __init__(self, watch=lambda index: None, count=1000):
        self.watch, self.count, self.read = watch, count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.append(index)
        self.watch(index)
        return IMAGE, 0


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "nnet-loader"]


def assert_workers_end():
    for thread in workers():
        thread.join(10)
    assert not workers()


def photos(count=100):
    for number in range(count):
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        image = Image.effect_noise((24, 16), 30).convert("RGB")
        image.save(f"photos/{'ab'[number % 2]}/{number:03}.jpg")
    return open_data("photos").unsplit


def test_dropped_loaders_leave_no_threads_descriptors_or_sources():
    source, descriptors, sources = photos(8), open_files(), []
    gc.disable()  # nothing may wait for the collector
    try:
        for _ in range(200):
            own = Files(source.paths, labels=source.labels)
            sources.append(weakref.ref(own))
            next(iter(Loader(own, 2, workers=2)))
        del own
        assert_workers_end()
        assert not any(ref() for ref in sources)
        assert open_files() <= descriptors
    finally:
        gc.enable()


def test_closing_stops_within_a_batch():
    source = Watched(lambda index: index > 3 and time.sleep(0.02))
    with Loader(
        source, 4, (4, 4), sampler="sequential", channels=3, boxes=False, workers=2
    ) as batches:
        held = iter(batches)
        next(held)
    assert not workers() and len(source.read) < 12 and list(held) == []


def test_another_thread_can_close_a_loader_that_is_waited_on():
    started = threading.Event()
    source = Watched(lambda index: started.set() or time.sleep(0.01))
    batches = Loader(source, 10_000, (4, 4), channels=3, boxes=False)
    threading.Thread(target=lambda: started.wait() and batches.close()).start()
    assert list(batches) == []
    assert_workers_end()


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt, StopIteration])
def test_a_workers_error_comes_in_its_turn_with_its_item(kind, workers):
    def watch(index):
        if index == 9:
            raise kind

    held, taken = iter(Loader(Watched(watch), 4, sampler="sequential", workers=workers)), []
    with pytest.raises(RuntimeError if kind is StopIteration else kind) as raised:
        taken.extend(held)
    assert len(taken) == 2
    assert kind is not ZeroDivisionError or "item 9" in raised.value.__notes__[0]
    assert_workers_end()


def test_a_full_queue_does_not_hold_up_the_exit():
    code = """if True:
        import time, numpy, nnet
        class Slow(list):
            def __getitem__(self, index):
                time.sleep(0.1 * (index >= 500))
                return numpy.zeros((2, 2)), 0
        held = iter(nnet.data.Loader(Slow(range(9000)), 500, sampler="sequential", workers=1))
        next(held)
    """
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, timeout=40)


def test_prefetch_is_bounded_in_bytes_and_workers_share_large_batches(monkeypatch):
    monkeypatch.setattr("nnet.data.iterator.PREFETCH_BYTES", 2 * 16 * IMAGE.size * 4)
    together = threading.Barrier(4)
    source = Watched(lambda index: index in (0, 4, 8, 12) and together.wait(10))
    with Loader(
        source, 16, (4, 4), sampler="sequential", channels=3, boxes=False, workers=8
    ) as batches:
        held = iter(batches)
        assert next(held).indices.tolist() == list(range(16))
        time.sleep(0.2)
        assert max(source.read) < 3 * 16


@pytest.mark.parametrize(("images", "kept"), [(0, 0), (4, 0), (7, 7), (20, 10)])
def test_a_small_data_set_is_decoded_once_within_the_budget(images, kept, monkeypatch):
    source, reads, read = photos(10), [], Files.read
    monkeypatch.setattr(Files, "read", lambda self, index: reads.append(index) or read(self, index))
    options = {"size": (8, 8), "augment": {"crop_area": 0.2}, "epochs": 3, "workers": 0}
    cached = list(Loader(source, 5, cache_mb=images * (24 * 16 * 4 + 256) / 2**20, **options))
    assert len(reads) == 30 - 2 * kept
    for batch, plain in zip(cached, Loader(source, 5, cache_mb=0, **options), strict=True):
        assert (batch.images == plain.images).all()


@pytest.fixture
def damaged():
    source = photos()
    Path(source.paths[0]).write_bytes(b"")
    Path(source.paths[70]).write_bytes(Path(source.paths[70]).read_bytes()[:-60])
    Path(source.paths[5]).write_bytes(Path(source.paths[5]).read_bytes() + b"after the end")
    return source


def test_a_damaged_image_stops_the_loader_by_default(damaged):
    with pytest.raises(nnet.Error, match=r"photos/b/041\.jpg: .*truncated.*damaged=skip"):
        list(Loader(damaged, 8, (8, 8), sampler=lambda epoch: range(1, 100), epochs=1))


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("batch", [1, 8])
def test_skipping_keeps_ranks_in_step(damaged, batch):
    def loaders(**options):
        shards = (0, 1), (0, 2), (1, 2)
        return [Loader(damaged, batch, shard=shard, damaged="skip", **options) for shard in shards]

    for whole, *parts in itertools.islice(zip(*loaders(), strict=True), 200 // batch):
        assert len(whole.images) == batch and not {0, 70} & set(whole.indices)
        assert (whole.targets == damaged.labels[whole.indices]).all()
        assert (np.concatenate([part.images for part in parts]) == whole.images).all()
    once = loaders(epochs=1)
    seen = [i for _, *parts in zip(*once, strict=True) for part in parts for i in part.indices]
    assert sorted(seen) == sorted(set(range(100)) - {0, 70}) and set(once[0].skipped) == {0, 70}


def test_skipping_warns_once_for_each_and_has_a_cap(damaged):
    with pytest.warns(nnet.InputWarning) as warned:
        list(Loader(damaged, 8, sampler="sequential", epochs=2, damaged="skip"))
    assert [str(warning.message)[:25] for warning in warned] == [
        "skipping photos/a/000.jpg",
        "skipping photos/b/041.jpg",
    ]
    with pytest.warns(nnet.InputWarning), pytest.raises(nnet.Error, match="max_damaged=1"):
        list(Loader(damaged, 8, epochs=1, damaged="skip", max_damaged=1))
    with pytest.raises(nnet.Error, match="2 damaged images, all of them"):
        next(iter(Loader([("a.png", 0), ("b.png", 0)], 1, (2, 2), channels=1, damaged="skip")))
