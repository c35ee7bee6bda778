import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data.targets.classes import class_weights
from nnet.tasks import classify
from tests.helpers import BRANCHING, assert_close, digest, stripes
from tests.systems import needs_fork

IMAGES, LABELS = stripes(300, 0)
PIXELS = IMAGES[..., None]


@pytest.fixture
def network(make_cfg):
    return nnet.load(make_cfg(BRANCHING))


def test_predict_takes_any_number_type_and_strides(network):
    p = network.predict(PIXELS)
    assert p.shape == (300, 3) and p.dtype == np.float32
    assert_close(p.sum(1), np.ones(300))
    assert_close(network.predict(PIXELS[::-7] / 255), p[::-7])
    assert_close(network.predict(PIXELS[:1].astype(np.uint16) * 257), p[:1])
    assert network.predict(PIXELS[:0]).shape == (0, 3)
    assert [output.shape for output in network.outputs(PIXELS[:2])] == [(2, 3), (2, 3)]
    with pytest.raises(nnet.Error, match=r"\(N, 12, 12, 1\), not \(300, 12, 12\)"):
        network.predict(IMAGES)


def test_predictions_follow_every_change_of_the_weights(make_cfg):
    network = nnet.load(make_cfg())
    first = network.predict(PIXELS[:1])
    network.train_step(PIXELS[:8], LABELS[:8])
    second = network.predict(PIXELS[:1])
    network.save("a.safetensors")
    assert (first != second).all() and (
        nnet.load("a.safetensors").predict(PIXELS[:1]) == second
    ).all()
    weight = network.parameters["3.connected.weight"].value
    network.predict(PIXELS[:1])
    weight[...] = network.parameters["3.connected.bias"].value = 0
    assert_close(network.predict(PIXELS[:1]), np.full((1, 3), 1 / 3))


def test_infer_takes_files_and_arrays_of_any_size(network):
    Image.fromarray(IMAGES[0]).convert("RGB").save("a.png")
    file, array, large = network.infer(["a.png", IMAGES[0], np.zeros((50, 70, 3))], top=2)
    scores = network.predict(PIXELS[:1])[0]
    best = int(scores.argmax())
    assert file["predictions"][0] == {
        "class": best,
        "name": str(best),
        "score": pytest.approx(scores[best]),
    }
    assert (file["file"], array["file"], len(large["predictions"])) == ("a.png", None, 2)


def test_infer_tells_one_image_from_several(network):
    one = [IMAGES[0], PIXELS[0], Image.fromarray(IMAGES[0]), IMAGES[:1], PIXELS[:1]]
    assert all(network.infer(image) == network.infer([IMAGES[0]]) for image in one)
    assert len(network.infer(IMAGES[:7])) == 7
    with pytest.raises(nnet.Error, match="differ in shape"):
        network.predict([PIXELS[0], PIXELS[0, 1:]])


def test_class_numbers_and_weights_are_the_same_targets(make_cfg):
    by_number, by_weight = (nnet.load(make_cfg(label_smooth_eps=0.1)) for _ in range(2))
    assert by_number.train_step(PIXELS, LABELS) == by_weight.train_step(PIXELS, np.eye(3)[LABELS])
    assert digest(by_number) == digest(by_weight)
    assert_close(class_weights([1], 1, 3, 0.1), [[0.05, 0.9, 0.05]])
    for targets, message in [
        (LABELS + 1, "label 3 is outside"),
        (LABELS - 1, "label -1"),
        (LABELS[:5], "expected 300"),
    ]:
        with pytest.raises(nnet.Error, match=message):
            by_number.train_step(PIXELS, targets)


def test_train_step_goes_on_past_the_schedules_end(make_cfg):
    network = nnet.load(make_cfg(max_batches=None, epochs=1, policy="cosine"))
    losses = [network.train_step(PIXELS[:16], LABELS[:16]) for _ in range(10)]
    assert network.step == 10 and losses[-1] < losses[0]


def test_scores():
    outputs = np.array([[0.5, 0.5, 0, 0, 0, 0]] * 3 + [[6, 5, 4, 3, 2, 1]] * 2 + [[np.nan] * 6])
    scores = classify.ClassScores(
        6, SimpleNamespace(validation_loss=lambda x, _: (x, np.arange(6)))
    )
    scores.add(outputs, nnet.data.Batch(None, np.array([0, 0, 1, 4, 5, 0]), np.arange(6)))
    expected = {
        "images": 6,
        "loss": 2.5,
        "top1": 2 / 6,
        "top5": 4 / 6,
        "balanced_accuracy": 2 / 3 / 4,
    }
    assert scores.metrics(None) == pytest.approx(expected)


def test_several_threads_may_predict_at_once(network):
    parts = [PIXELS[start : start + 8] for start in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(network.predict, parts)), list(map(network.predict, parts)), 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_a_forked_child_can_predict(network):
    expected = network.predict(PIXELS)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_close(network.predict(PIXELS), expected, 0)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_bare_name_is_a_shipped_cfg():
    assert nnet.load("net").input_shape == (28, 28, 1)
    with pytest.raises(nnet.Error, match="device 'tpu'"):
        nnet.load("net", device="tpu")
