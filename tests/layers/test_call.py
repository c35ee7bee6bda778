"""A layer that is written with `call` does all that any layer does."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import nnet
from nnet import ops
from nnet.layers import (
    Attention,
    BatchNorm,
    Connected,
    Conv,
    Dropout,
    DropPath,
    Embedding,
    GroupNorm,
    LayerNorm,
    Linear,
    Sequential,
    Softmax,
)
from nnet.layers.layer import KINDS
from tests.helpers import assert_close, cfg_text, digest, normal, stripes
from tests.layers.composed import LAYERS, Around, Block, Restless, Tempered
from tests.layers.inventions import NoisyBlock

pytestmark = pytest.mark.filterwarnings("ignore:.*same random numbers")
MAP = normal(0, 3, 4, 4, 8)
IMAGES, LABELS = stripes(48, 0)[0][..., None], stripes(48, 0)[1]
SETTINGS = {"batch": 16, "max_batches": 12, "learning_rate": 0.003, "optimizer": "adamw"}


class HoldsArrayCode(nnet.Layer):
    def __init__(self):
        super().__init__()
        self.inner = NoisyBlock(8)

    def call(self, x):
        return ops.tanh(self.inner(2 * x, x))


def backbone():
    return nnet.build([Conv(4, 3), BatchNorm(), Dropout(0.3), Connected(5), Softmax()], (12, 12, 1))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: Block(8, 2), [MAP]),
        (Restless, [MAP, MAP]),
        (HoldsArrayCode, [MAP]),
        (lambda: Sequential(Linear(3), ops.silu, Around(LayerNorm(), 2)), [MAP]),
        (lambda: Embedding(5, 3), [np.array([[4, 0], [4, 2]])]),
    ],
)
def test_gradcheck(make, inputs, training):
    nnet.gradcheck(make(), *inputs, training=training)


def test_a_loss_passes_gradcheck():
    nnet.gradcheck(Tempered(), normal(0, 4, 3), [0, 2, 1, 1])


def test_the_norms_and_attention_follow_their_formulas():
    x = 1000 + MAP.astype(np.float64)

    def standardized(y, axes, eps):
        return (y - y.mean(axes, keepdims=True)) / np.sqrt(y.var(axes, keepdims=True) + eps)

    assert_close(LayerNorm(0.1)(x.astype(np.float32)), standardized(x, -1, 0.1), 2e-4)
    groups = standardized(x.reshape(3, 16, 2, 4), (1, 3), 0.2).reshape(x.shape)
    assert_close(GroupNorm(2, 0.2)(x.astype(np.float32)), groups, 2e-4)
    (norm := BatchNorm(0.5, momentum=0.25)).vjp(x)
    assert_close(norm.state_dict()["mean"], x.mean((0, 1, 2)) / 4, 1e-12)

    attend, tokens = Attention(2), normal(0, 3, 5, 8)
    y, state = attend(tokens), attend.state_dict()
    q, k, v = (np.split(part, 2, -1) for part in np.split(tokens @ state["qkv.weight"], 3, -1))
    heads = [softmax(q[n] @ k[n].swapaxes(1, 2) / 2, -1) @ v[n] for n in range(2)]
    assert_close(y, np.concatenate(heads, -1) @ state["out.weight"])


def test_drop_path_drops_whole_images_and_keeps_the_mean():
    x = np.ones((4000, 2, 8), np.float32)
    y = DropPath(0.25)(x, training=True)
    assert set(y.mean((1, 2))) == {0, np.float32(4 / 3)} and abs(y.mean() - 1) < 0.03
    assert (DropPath(0.25)(x) == x).all()


@pytest.mark.parametrize("wrong", [5, -1, 0.5, np.nan])
def test_an_embedding_refuses_what_is_no_row(wrong):
    with pytest.raises(nnet.Error, match="whole number from 0 to 4"):
        Embedding(5, 3)(np.array([1, wrong]))


def test_state_dicts_are_copies_by_attribute_paths_and_load_before_the_first_call():
    def make(seed):
        return Around(Sequential(Block(8, 2), BatchNorm(), Linear(2, seed=seed)), 3)

    first, second = make(1), make(2)
    first.vjp(MAP)
    state = first.state_dict()
    assert {"inner.0.attend.qkv.weight", "inner.1.variance", "head.bias"} < state.keys()
    second.load_state_dict(state)
    for array in state.values():
        array[...] = 0
    assert (second(MAP) == first(MAP)).all() and first(MAP).any()


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("grow.bias"), "bias"),
        (lambda state: state.update(other=np.ones(1)), "other"),
        (lambda state: state.update({"shrink.weight": np.ones((8, 16))}), r"\(8, 16\)"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message, is_built):
    source, layer = Block(8, 2), Block(8, 2)
    source(MAP)
    change(state := {name: array + 1 for name, array in source.state_dict().items()})
    before = layer(MAP) if is_built else None
    with pytest.raises(nnet.Error, match=message):
        layer.load_state_dict(state)
        layer(MAP)
    assert not is_built or (layer(MAP) == before).all()


def test_a_part_of_a_state_loads_if_not_strict():
    layer = Block(8, 2)
    layer.load_state_dict({"grow.bias": np.full(16, 3), "other": np.ones(1)}, strict=False)
    layer(MAP)
    assert (layer.grow.parameters["bias"].value == 3).all()


def test_a_network_and_its_optimizer_go_on_from_their_state_dicts():
    def start():
        return (net := backbone()), nnet.optim.AdamW(net, decay=0.1)

    def step(net, optimizer):
        optimizer.zero_grad()
        y, back = net.vjp(IMAGES, training=False)
        back(y - np.eye(5)[LABELS])
        optimizer.step()
        return digest(net)

    first, second = start(), start()
    step(*first)
    assert first[0].state_dict().keys() == first[0].parameters.keys()
    for source, target in zip(first, second, strict=True):
        target.load_state_dict(source.state_dict())
    assert step(*first) == step(*second)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_apart(duplicate):
    layer = Block(8, 2)
    y, other = layer(MAP), duplicate(layer)
    layer.shrink.parameters["bias"].value += 1
    assert (other(MAP) == y).all()
    assert_close(layer(MAP), y + 1)


def test_a_network_gives_logits_and_follows_the_callers_mode():
    net = backbone()
    assert_close(softmax(net(IMAGES), 1), net.predict(IMAGES))
    holder, x = Around(net, 2), IMAGES.astype(np.float32) / 255
    assert_close(holder(x), holder.head(np.tanh(net(x))))
    assert (holder.vjp(x)[0] != holder.vjp(x)[0]).any()  # its dropout draws


def test_a_held_networks_parameters_are_shared_and_can_be_frozen():
    def trained(frozen):
        holder = Around(inner := backbone(), 3)
        before = digest(inner)
        inner.freeze(range(4), frozen)
        whole = nnet.build([holder, Softmax()], (12, 12, 1), settings=SETTINGS)
        nnet.train(whole, (IMAGES, LABELS), f"run-{frozen}")
        x = IMAGES.astype(np.float32) / 255
        assert_close(softmax(holder.head(np.tanh(inner(x))), 1), whole.predict(x))
        assert (nnet.load(f"run-{frozen}/last.safetensors").predict(x) == whole.predict(x)).all()
        return digest(inner) != before

    assert trained(frozen=False) and not trained(frozen=True)


def test_a_resized_network_has_the_same_weights():
    net = nnet.build([Conv(8, 3), Block(8, 2)], (6, 6, 1))
    larger, x = net.resized(9, 12), normal(0, 2, 9, 12, 1)
    assert larger.input_shape == (9, 12, 1) and digest(larger) == digest(net)
    assert larger.predict(x).shape == (2, 7, 10, 8)
    with pytest.raises(nnet.Error, match="inputs"):
        backbone().resized(20, 20)


@pytest.mark.filterwarnings("ignore:Darknet has no")
def test_it_trains_by_command_resumes_and_exports(make_cfg, run):
    cfg = make_cfg(LAYERS, optimizer="adamw", learning_rate=0.01, max_batches=120)
    output = run("train", cfg, "--import", "tests.layers.composed").out
    assert float(re.search(r"top-1 (\S+)", output)[1]) > 0.9
    nnet.train(cfg, out="parts", callbacks=[lambda progress: progress.step == 7])
    network = nnet.train(cfg, out="parts", resume=True, threads=1)
    assert digest(network) == digest(nnet.load("runs/small-1/last.safetensors"))
    assert network.parameters["4.tempered.warmth"].value != 0

    session = pytest.importorskip("onnxruntime").InferenceSession
    run("export", "parts/last.safetensors", "--to", "model.onnx")
    for x in (IMAGES[:1] / np.float32(255), IMAGES[:7] / np.float32(255)):
        (found,) = session("model.onnx").run(None, {"images": np.moveaxis(x, -1, 1)})
        assert_close(found, network.predict(x), 1e-4)


def test_subdivisions_draw_what_one_pass_draws():
    class Noisy(nnet.Layer):
        def call(self, x):
            return x * ops.uniform(x.shape) + ops.normal((len(x), 1))

    def loss(subdivisions):
        stack = [Connected(9), Noisy(), DropPath(0.5), Linear(3), Softmax()]
        net = nnet.build(stack, (12, 12, 1), settings={"batch": 48, "subdivisions": subdivisions})
        return net.train_step(IMAGES, LABELS)

    assert loss(3) == pytest.approx(loss(1), 1e-5)


def test_a_layer_without_a_name_is_refused_before_the_first_step():
    net = nnet.build([HoldsArrayCode(), Connected(3), Softmax()], (12, 12, 8), settings=SETTINGS)
    with pytest.raises(nnet.Error, match=r"HoldsArrayCode.*nnet\.register"):
        nnet.train(net, (np.repeat(IMAGES, 8, -1), LABELS))
    assert net.step == 0


def test_a_users_name_wins_over_a_later_section_and_checkpoints_tell_them_apart(monkeypatch):
    Path("net.cfg").write_text(cfg_text("[net] inputs=8 [layernorm]"))
    nnet.load("net.cfg").save("ours.safetensors")
    monkeypatch.setitem(KINDS, "layernorm", LayerNorm)  # restored afterwards

    @nnet.register("layernorm")
    class Doubling(nnet.Layer):
        def call(self, x):
            return 2 * x

    x = normal(0, 2, 8)
    nnet.load("net.cfg").save("theirs.safetensors")
    assert (nnet.load("theirs.safetensors").predict(x) == 2 * x).all()
    assert_close(nnet.load("ours.safetensors").predict(x), LayerNorm()(x))
    KINDS["layernorm"] = LayerNorm
    with pytest.raises(nnet.Error, match="--import"):
        nnet.load("theirs.safetensors")


def test_functions_in_a_built_network_take_any_batch_and_are_saved():
    def model(x, linear):
        x = linear(ops.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0))).reshape(x.shape[0], -1, 8))
        gate, values = ops.split(x[:, ::2], 2, -1)
        return (ops.sigmoid(gate) * values - np.arange(3)).mean(1) ** 2

    linear = Linear(6)
    net = nnet.build(lambda x: model(x, linear), (4, 4, 8))
    net.save("net.safetensors")
    assert_close(nnet.load("net.safetensors").predict(MAP), model(MAP, linear))


@pytest.mark.parametrize(
    "mixing",
    [
        lambda x: x - x.mean(0),
        lambda x: x - x.mean(),
        lambda x: x.reshape(1, -1),
        lambda x: x[::-1],
        lambda x: x[:1],
        lambda x: ops.softmax(x, 0),
        lambda x: ops.roll(x, 1, 0),
        lambda x: x @ x.transpose(),
        lambda x: x + ops.normal((1, 8)),
    ],
)
def test_nnet_build_refuses_to_mix_images_or_to_fix_their_number(mixing):
    with pytest.raises(nnet.Error, match=r"images|x\.shape\[0\]"):
        nnet.build(mixing, (8,))


def test_a_layer_that_was_defined_without_a_module():
    """As in code that `exec` runs with bare globals."""
    names = {"nnet": nnet}
    exec("class Twice(nnet.Layer):\n    def call(self, x):\n        return 2 * x", names)
    assert nnet.build([names["Twice"]()], (2,)).predict(np.ones((1, 2))).tolist() == [[2, 2]]
