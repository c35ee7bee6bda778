"""The data keys of a cfg, through whole runs."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data import Loader, open_data
from nnet.data.loader import order_for
from nnet.data.sources import Files
from nnet.learner.learner import learner_of
from nnet.training.trainer import Trainer
from tests.helpers import assert_close, digest, stripes


@pytest.fixture
def photos():
    for number, (image, label) in enumerate(zip(*stripes(60, 0), strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number:02}.png")


def drawn(cfg, steps):
    with Trainer(nnet.load(cfg), None, None) as trainer:
        return trainer.dataset.train.indices[order_for(trainer.loader)(0, steps)], trainer.length


@pytest.mark.filterwarnings("ignore::nnet.InputWarning")
@pytest.mark.parametrize(
    "keys",
    [
        {"sampler": "class_aware", "mixup": 1, "cutmix": 1, "normalize": "dataset"},
        {"sample_weights": "weights.txt", "crop_area": 0.3, "cutout": 3, "normalize": "image"},
        {"sampler": "order.txt", "angle": 9, "exposure": 1.2, "max_crop": 16},
    ],
)
def test_every_order_resumes_to_the_same_bits_past_damaged_images(make_cfg, photos, keys):
    Path("weights.txt").write_text("1\n2\n" * 30)
    Path("order.txt").write_text(" ".join(map(str, range(59, -1, -1))) + "\n1 2 3\n")
    Path(open_data("photos").train.describe(3)).write_bytes(b"")
    cfg = make_cfg(data="photos", damaged="skip", **keys)
    assert learner_of(nnet.train(cfg, out="whole")).state.skipped == [3]
    with pytest.raises(nnet.Interrupted), Trainer(nnet.load(cfg), None, "parts") as trainer:
        for progress in trainer.steps():
            if progress.step == 7:
                signal.raise_signal(signal.SIGTERM)
    Path("elsewhere").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("elsewhere")
        nnet.train("../parts/last.safetensors", resume=True, threads=3)
    assert (
        Path("parts/last.safetensors").read_bytes() == Path("whole/last.safetensors").read_bytes()
    )


def test_indices_and_weights_count_the_images_as_listed(make_cfg, photos):
    data = open_data("photos")
    kept, held = data.train.indices[[40, 30, 20]].tolist(), data.valid.indices[0]
    Path("order.txt").write_text("{}\n{}\n{}\n".format(*kept) + f"{held}\n")
    cfg = make_cfg(data="photos", sampler="order.txt", max_batches=None, epochs=32)
    with pytest.warns(nnet.InputWarning, match="1 of its 4 indices are of held-out images"):
        indices, length = drawn(cfg, 6)
    assert indices.tolist() == kept * 2 and length == 6
    Path("w.txt").write_text("\n".join(str(int(n in (held, kept[0]))) for n in range(60)))
    assert set(drawn(make_cfg(data="photos", sample_weights="w.txt"), 50)[0]) == {kept[0]}
    with pytest.raises(nnet.Error, match=r"small\.cfg:11: .*did you mean 'class_aware'"):
        nnet.train(make_cfg(sampler="class-aware"))


def test_the_held_out_images_are_recorded_and_a_change_is_noticed(run, make_cfg, photos):
    cfg = make_cfg(data="photos", valid_fraction=0.25)
    for seed in (0, 1):
        nnet.train(cfg, out=f"run{seed}", seed=seed)
    held = Path("run0/held-out.txt").read_text()
    assert held == Path("run1/held-out.txt").read_text() and held.count(".png\n") == 15
    output = run("valid", "run1/last.safetensors")
    assert "15 images" in output.out and "warning" not in output.err
    Path(open_data("photos", valid_fraction=0.25).train.describe(0)).rename("photos/0/new.png")
    assert "has changed since training" in run("valid", "run1/last.safetensors").err
    with pytest.raises(nnet.Error, match="had a fingerprint of the images"):
        nnet.train(cfg, out="run0", resume=True)


def test_a_run_reports_its_mix_its_waiting_and_what_it_skipped(run, make_cfg, photos):
    for path in sorted(Path("photos/2").iterdir())[5:]:
        path.unlink()
    for source in (open_data("photos").train, open_data("photos").valid):
        Path(source.describe(0)).write_bytes(b"")
    output = run("train", make_cfg(data="photos", sampler="class_aware", damaged="skip"))
    assert "0 33.3% (44.4%), 1 33.3% (44.4%), 2 33.3% (11.1%)" in output.err
    assert output.err.count("warning: skipping photos/0/") == 2
    for expected in ("% waiting for data", "skipped 1 damaged training image", "(1 damaged, left"):
        assert expected in output.out
    scores = json.loads(run("valid", "runs/small-1/last.safetensors", "--json").out)
    assert (scores["images"], scores["skipped"]) == (8, 1)


def test_a_run_decodes_each_image_once(make_cfg, photos, monkeypatch):
    reads, read = [], Files.read
    monkeypatch.setattr(Files, "read", lambda self, index: reads.append(index) or read(self, index))
    nnet.train(make_cfg(data="photos", workers=1))
    assert sorted(reads) == list(range(60))


@pytest.mark.parametrize("kind", ["dataset", "image"])
def test_normalisation_is_the_networks_first_step_and_travels_with_it(make_cfg, kind):
    with pytest.warns(nnet.InputWarning, match="Darknet does not normalise"):
        network = nnet.train(make_cfg(normalize=kind), out="run")
    everything = open_data("stripes").train.images / 255
    x = everything[:5]
    over, axes = (everything, None) if kind == "dataset" else (x, (1, 2, 3))
    normalised = (x - over.mean(axes, keepdims=True)) / over.std(axes, keepdims=True)
    expected = network.predict(x)
    assert_close(expected, nnet.load(make_cfg(), "run/final.weights").predict(normalised), 1e-4)
    for model, weights in [
        ("run/last.safetensors", None),
        ("run/final.cfg", "run/final.weights"),
        (make_cfg(normalize=kind), "run/last.safetensors"),
    ]:
        assert (nnet.load(model, weights).predict(x) == expected).all()
    with pytest.warns(nnet.InputWarning, match="trained with another normalize="):
        nnet.load(make_cfg(), "run/last.safetensors")


def test_moments_may_be_given_or_else_come_from_the_first_step(make_cfg):
    x = np.random.default_rng(0).random((4, 12, 12, 1), np.float32)
    measured = nnet.load(make_cfg(normalize="dataset"))
    measured.predict(x)
    measured.save("a.weights")
    given = nnet.load(make_cfg(mean=f"{x.mean():.6g}", std=f"{x.std():.6g}"))
    for network in (measured, given):
        network.train_step(x, [0, 1, 2, 0])
    assert digest(measured) == digest(given) and (measured.predict(x) == given.predict(x)).all()
    with pytest.warns(nnet.InputWarning, match="has no mean= and std="):
        nnet.load(make_cfg(normalize="dataset"), "a.weights")
    with pytest.raises(nnet.Error, match=r"small\.cfg:11: .*mean has 2 numbers, for 1 channels"):
        nnet.load(make_cfg(mean="1,2"))


def test_what_a_loader_does_to_pixels_goes_into_the_model(make_cfg):
    loader = Loader(open_data("stripes").train, 8, augment={"crop_area": 0.5}, pixel_range=200)
    nnet.train(make_cfg(), data=loader, out="run")
    fit = learner_of(nnet.load("run/last.safetensors")).model.preprocess
    assert (fit.pixel_range, fit.antialias) == (200, True)


def test_floats_that_count_to_255_get_a_warning(make_cfg):
    images, labels = stripes(30, 0)
    np.savez("a.npz", images=images.astype(np.float32), labels=labels)
    with pytest.warns(nnet.InputWarning, match="float pixels are taken as 0 to 1"):
        nnet.train(make_cfg(data="a.npz", max_batches=1))
