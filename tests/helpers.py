"""What many tests share."""

import hashlib
import struct
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import nnet
from nnet._support.arrays import on_host
from nnet.engine.optimizer import Optimizer
from nnet.engine.step import StepShape
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.text import parse_cfg
from nnet.learner.learner import learner_of
from nnet.models.runner import Runner
from nnet.recipes.schedule import POLICIES

ROOT = Path(__file__).parent.parent


def assert_close(actual, expected, tolerance=2e-5):
    """The largest error, relative to the largest expected value. A NaN fails."""
    assert np.shape(actual) == np.shape(expected)
    error = np.max(np.abs(np.asarray(actual, np.float64) - expected), initial=0)
    assert error <= tolerance * np.max(np.abs(expected), initial=1e-6)


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def cfg_text(words):
    """A cfg written on one line, with a space for each line break."""
    return "\n".join(words.split()) + "\n"


def graph_of(words, seed=0):
    return build_graph(parse_cfg(cfg_text(words), "test.cfg"), seed)


def digest(network):
    arrays = (on_host(parameter.value).tobytes() for parameter in network.parameters.values())
    return hashlib.sha256(b"".join(arrays)).hexdigest()


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(header + array.astype(np.uint8).tobytes())


def stripes(count, seed, side=12):
    """Noisy images of three classes: horizontal stripes, vertical stripes, and none."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 100, (count, side, side))
    images[labels == 0, ::3] += 150
    images[labels == 1, :, ::3] += 150
    return images.astype(np.uint8), labels


# Forks, joins, strides, groups, dropout and a second head: nothing here is a plain chain.
BRANCHING = """
    [convolutional] filters=24 size=3 pad=1 batch_normalize=1 activation=leaky
    [convolutional] filters=24 size=3 pad=1 batch_normalize=1 activation=relu
    [convolutional] filters=24 size=3 pad=1 batch_normalize=1 activation=linear
    [shortcut] from=-3 activation=relu
    [convolutional] filters=24 size=3 pad=1 stride=2 groups=24 batch_normalize=1 activation=mish
    [convolutional] filters=20 size=1 batch_normalize=1 activation=linear
    [route] layers=3
    [convolutional] filters=20 size=1 stride=2 batch_normalize=1 activation=linear
    [shortcut] from=-3 activation=swish
    [route] layers=-1,4
    [maxpool] size=3 stride=2
    [dropout] probability=0.1
    [connected] output=3 activation=linear
    [softmax]
    [route] layers=9
    [convolutional] filters=8 size=3 pad=1 groups=2 activation=relu6
    [upsample]
    [route] layers=-1,1
    [local_avgpool] size=2 stride=2
    [convolutional] filters=3 size=1 activation=linear
    [avgpool]
    [softmax]
"""

SMALL = """
    [convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky
    [maxpool] size=2 stride=2
    [dropout] probability=0.1
    [connected] output=3 activation=linear
    [softmax]
"""


def make_classes(folder, **counts):
    for name, count in counts.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            (text := PngInfo()).add_text("place", f"{folder}/{name}")  # so that none is a copy
            Image.new("RGB", (6 + number, 5), (number, 0, 0)).save(
                Path(folder, name, f"{number} é.PNG"), pnginfo=text
            )


LATER_SECTIONS = """[linear] outputs=4 [layernorm] [groupnorm] groups=2 [attention] heads=2
[droppath] probability=0.1 [avgpool] [embedding] count=2 width=2"""


def sections_with_every_key():
    """Each has noted the keys that were asked of it."""
    net = "[net] height=16 width=16 channels=3"
    recipes = [f"policy={policy} steps=1 scales=1" for policy in POLICIES] + ["adam=1"]
    texts = [cfg_text(f"{net} {recipe} {SMALL}") for recipe in recipes]
    texts += [cfg_text(f"{net} [activation] [connected] stopbackward=0 learning_rate=1 [cost]")]
    texts += [cfg_text(f"{net} {LATER_SECTIONS}")]
    last = "[convolutional] filters=2 activation=linear"
    texts += [
        cfg_text(f"{net} task=segment {last}"),
        cfg_text(f"{net} task=regress {last} [avgpool]"),
    ]
    texts += [case.read_text() for case in (ROOT / "tests/darknet_cases").glob("*.cfg")]
    sections = []
    for text in texts:
        Path("keys.cfg").write_text(text)
        with warnings.catch_warnings(action="ignore", category=nnet.InputWarning):
            sections += learner_of(nnet.load("keys.cfg")).settings.sections
    return sections


class Stepper(Runner):
    """A runner with an optimizer for each rule that it is given."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.optimizer = cache(Optimizer)

    def train(self, x, targets, rule, subdivisions, step, rate):
        return self.start_step(x, targets, self.optimizer(rule), subdivisions, step, rate)()

    def step_program(self, images, classes, rule):
        shape = StepShape((images, *self.graph.input_shape[1:]), (classes,), 1)
        return self.step(shape, self.optimizer(rule)).subdivisions[0].program
