"""A call of train that is refused changes nothing, and one that is not uses one set of settings."""

from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nnet
from nnet.data import Loader, open_data
from nnet.layers import Connected, Softmax
from nnet.learner.learner import learner_of
from tests.helpers import make_classes, stripes
from tests.training.ranks.launch import metrics

IMAGES, LABELS = stripes(48, 0)
FIVE = IMAGES, np.arange(48) % 5
LINEAR = "[connected] output=3 activation=linear [softmax]"


def saved(network):
    network.save("state.safetensors")
    return Path("state.safetensors").read_bytes()


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {"data": FIVE, "fit_classes": True, "out": "taken"},
        {"data": FIVE, "fit_classes": True, "out": "taken", "resume": True},
        {"data": Loader((IMAGES, LABELS), 5, pixel_range=99, bicubic=True), "out": "taken"},
        {"data": (IMAGES, np.zeros((48, 7)))},
        {"data": (np.zeros((48, 12, 12, 2), np.uint8), FIVE[1]), "fit_classes": True},
        {"data": FIVE, "fit_classes": True, "valid": "absent"},
    ],
)
@pytest.mark.filterwarnings("ignore:the splits share", "ignore:equal images")
def test_a_refused_call_leaves_the_network_as_it_was(make_cfg, is_built, arguments):
    def trained(out):
        keys = {"batch": 8, "max_batches": 4, "optimizer": "adam", "ema_alpha": 0.5}
        stack = [Connected(4), Connected(3), Softmax()]
        model = nnet.build(stack, (12, 12, 1), settings=keys) if is_built else make_cfg(**keys)
        return nnet.train(model, (IMAGES, LABELS), out)

    network, twin = trained("taken"), trained("twin")
    with pytest.raises(nnet.Error):
        nnet.train(network, **arguments)
    assert saved(network) == saved(twin) and not Path("runs").exists()
    for each in (network, twin):
        each.train_step(IMAGES[..., None], LABELS)
    assert saved(network) == saved(twin)


def test_a_damaged_checkpoint_leaves_the_network_as_it_was(make_cfg):
    nnet.train(make_cfg(), out="run", callbacks=lambda at: at.step == 3)
    with safe_open(path := "run/last.safetensors", "np") as file:
        metadata = file.metadata()
    arrays = load_file(path)
    save_file({k: v for k, v in arrays.items() if k != max(arrays)}, path, metadata)
    before = saved(network := nnet.load(make_cfg()))
    with pytest.raises(nnet.Error, match="optimizer state"):
        nnet.train(network, out="run", resume=True)
    assert saved(network) == before


@pytest.mark.parametrize(
    "options",
    [{"pixel_range": 1000}, {"bicubic": True}, {"antialias": True}, {"crop_fraction": 0.5}],
)
@pytest.mark.filterwarnings("ignore:the splits share")
def test_validation_sees_images_as_the_loader_and_the_saved_model_do(make_cfg, options):
    images = np.repeat(IMAGES, 2, 1).repeat(2, 2).astype(np.uint16) * 4
    images = images if "pixel_range" in options else (images // 4).astype(np.uint8)
    loader = Loader((images, LABELS), 16, **options)
    nnet.train(make_cfg(LINEAR), loader, "run", valid=(images, LABELS))
    records = nnet.load("run/last.safetensors").infer(list(images))
    scores = [{p["class"]: p["score"] for p in record["predictions"]} for record in records]
    loss = -np.mean([np.log(own[label]) for own, label in zip(scores, LABELS, strict=True)])
    assert metrics("run")[-1]["valid_loss"] == pytest.approx(loss, 1e-4)


def test_weights_with_another_pixel_range_get_a_warning(make_cfg):
    nnet.load(make_cfg(pixel_range=4095)).save("deep.safetensors")
    with pytest.warns(nnet.InputWarning, match="trained with pixel_range=4095"):
        nnet.load(make_cfg(), "deep.safetensors")


@pytest.mark.parametrize("changed", [{"seed": 1}, {"augment": {"flip": 1}}])
def test_resuming_with_another_loader_is_refused(make_cfg, changed):
    nnet.train(make_cfg(), Loader((IMAGES, LABELS)), "run", callbacks=lambda at: at.step == 2)
    with pytest.raises(nnet.Error, match="fingerprint of the loader"):
        nnet.train(make_cfg(), Loader((IMAGES, LABELS), **changed), "run", resume=True)


def test_resuming_with_other_arrays_is_refused(make_cfg):
    nnet.train(make_cfg(), (IMAGES, LABELS), "run", callbacks=lambda at: at.step == 2)
    with pytest.raises(nnet.Error, match="fingerprint of the arrays"):
        nnet.train(make_cfg(), (255 - IMAGES, LABELS), "run", resume=True)


def test_a_schedule_is_stretched_for_each_runs_own_data(make_cfg):
    cfg = make_cfg(max_batches=100, burn_in=50, valid_fraction=0)
    network = nnet.load(cfg, settings={"epochs": 2})
    for count, burn_in in ((48, 3), (16, 1)):
        nnet.train(network, (IMAGES[:count], LABELS[:count]))
        assert learner_of(network).recipe.schedule.burn_in == burn_in


@pytest.mark.parametrize(
    "valid",
    [
        lambda: "others",
        lambda: Path("others"),
        lambda: open_data("others", ["ant", "bee", "cat"]),
        lambda: open_data("others", ["ant", "bee", "cat"]).unsplit,
        lambda: Loader(open_data("others", ["ant", "bee", "cat"]).unsplit, 2),
    ],
)
def test_valid_takes_whatever_data_takes_and_matches_classes_by_name(make_cfg, run, valid):
    make_classes("photos", ant=4, bee=4, cat=4)
    make_classes("others", bee=6, cat=5)
    nnet.train(make_cfg(max_batches=2), "photos", "run", valid=valid())
    line = metrics("run")[-1]
    assert line["images"] == 11 and learner_of(nnet.load("run/last.safetensors")).state.images == 12
    assert (
        f"loss {line['valid_loss']:.4f}"
        in run("valid", "run/last.safetensors", "--data", "others").out
    )


def test_valid_uses_the_validation_split_of_data_that_has_one(make_cfg):
    nnet.train(make_cfg(max_batches=1), out="run", valid="stripes")
    assert metrics("run")[-1]["images"] == 30


@pytest.mark.filterwarnings("ignore:the splits share")
def test_valid_whose_classes_cannot_be_matched_is_refused(make_cfg):
    make_classes("photos", ant=4, bee=4, cat=4)
    make_classes("others", bee=3, cat=3)
    make_classes("strangers", dog=3)
    for data, valid, message in [
        ("photos", open_data("others"), "numbered differently"),
        ("photos", "strangers", "there is no class 'dog'"),
        ((IMAGES, LABELS), "others", "bare numbers"),
        ((IMAGES, LABELS), Loader((IMAGES, LABELS), pixel_range=9), "pixel_range=9"),
    ]:
        with pytest.raises(nnet.Error, match=message):
            nnet.train(make_cfg(), data, valid=valid)
