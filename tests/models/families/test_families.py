"""Each family against its authors' library, and what is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import nnet
from nnet.learner.learner import learner_of
from tests.helpers import assert_close
from tests.models.families.cases import CASES, made_up_images, recorded, write_published


def as_pixels(network, normalised):
    norm = learner_of(network).model.graph.normalization
    return (normalised * norm.std + norm.mean).astype(np.float32)


@pytest.mark.parametrize("name", CASES)
def test_logits_and_embeddings_are_their_authors(name):
    case, folder = recorded()[name], write_published(name)
    network = None
    for x, theirs in zip(made_up_images(case["config"]), case["results"], strict=True):
        height, width = x.shape[1:3]
        network = (
            network.resized(height, width)
            if network
            else nnet.load(folder, settings={"height": height, "width": width})
        )
        pixels = as_pixels(network, x)
        for key, ours in (
            ("logits", network(pixels).reshape(2, -1)),
            ("embedding", network.embed(pixels)),
        ):
            assert ours.shape == np.shape(theirs[key])
            assert abs(ours - theirs[key]).max() < 1e-3 * np.std(theirs[key])
            assert np.ptp(theirs[key], 0).max() > 3e-3 * np.std(theirs[key]), (
                "the images must matter"
            )


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("resnet", [(32, 64), (16, 16), (8, 32), (4, 32), (2, 64)]),
        ("mobilenet", [(32, 16), (16, 8), (8, 16), (4, 24), (2, 288)]),
        ("convnext", [(16, 16), (8, 24), (4, 32), (2, 48)]),
        ("hf-dinov2", [(8, 32)]),
    ],
)
def test_features_are_the_last_map_of_each_stride(name, shapes):
    network = nnet.load(write_published(name), settings={"height": 64, "width": 128})
    maps = network.features(np.ones((3, 64, 128, 3), np.uint8))
    assert [m.shape for m in maps] == [(3, side, 2 * side, channels) for side, channels in shapes]


def test_any_network_has_an_embedding_and_features():
    network, x = (
        nnet.load("resnet18", settings={"height": 64, "width": 64}),
        np.ones((1, 64, 64, 3), np.float32),
    )
    maps = network.features(x)
    assert [m.shape[1:] for m in maps] == [
        (32, 32, 64),
        (16, 16, 64),
        (8, 8, 128),
        (4, 4, 256),
        (2, 2, 512),
    ]
    assert_close(network.embed(x), maps[-1].mean((1, 2)))


@pytest.mark.parametrize(
    "name", ["resnet-d", "tf-mobilenet", "convnext", "vit-averaged", "hf-dinov2-head"]
)
def test_a_checkpoint_onnx_and_int8_need_no_folder(name):
    runtime = pytest.importorskip("onnxruntime")
    network = nnet.load(write_published(name), settings={"height": 48, "width": 64})
    x = np.random.default_rng(0).random((3, 48, 64, 3), np.float32)
    network.save("kept.safetensors")
    Path(name).rename("gone")
    assert (nnet.load("kept.safetensors").embed(x) == network.embed(x)).all()
    assert nnet.load("kept.safetensors", settings={"width": 96}).input_shape == (48, 96, 3)
    assert_close(
        nnet.load("kept.safetensors", precision="int8").predict(x), network.predict(x), 0.2
    )
    network.save("kept.onnx")
    (exported,) = runtime.InferenceSession("kept.onnx").run(
        None, {"images": x.transpose(0, 3, 1, 2)}
    )
    assert_close(exported, network.predict(x), 1e-4)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("resnet", {"architecture": "resnetaa50"}, "does not implement timm's 'resnetaa50'"),
        ("resnet", {"architecture": "seresnet18"}, "'seresnet18'"),
        ("resnet", {"model_args": {"output_stride": 16}}, "resnet18 with output_stride=16"),
        ("resnet", {"global_pool": "max"}, "global_pool=max"),
        ("resnet", {"architecture": "resnet50"}, "the weights lack layer1.0.conv3.weight"),
        ("resnet", {"num_classes": 0}, "no place for fc.bias"),
        ("resnet", {"num_classes": 8}, r"fc.weight has the shape \(7, 64\)"),
        ("resnet", {"model_args": {"layers": "many"}}, "its config is not as timm"),
        ("convnext", {"architecture": "convnextv2_tiny"}, "'convnextv2_tiny'"),
        ("vit", {"architecture": "vit_base_patch16_clip_224"}, "_clip_"),
        ("mobilenet", {"architecture": "tf_mobilenetv3_small_minimal_100"}, "minimal"),
        ("hf-dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ("hf-vit", {"hidden_act": "quick_gelu"}, "hidden_act=quick_gelu"),
        ("hf-vit", {"architectures": ["ViTForMaskedImageModeling"]}, "MaskedImageModeling"),
        ("hf-vit", {"model_type": "swin", "auto_map": {"AutoModel": "code.Model"}}, "'swin'"),
    ],
)
def test_a_variant_is_refused_by_name(name, changes, message):
    with pytest.raises(nnet.Error, match=f"^{name}: .*{message}"):
        nnet.load(write_published(name, **changes))


def test_a_lookalike_is_refused_as_weights_too():
    folder = write_published("resnet", architecture="resnetaa50")
    with pytest.raises(nnet.Error, match="resnetaa50"):
        nnet.load("resnet50", folder / "model.safetensors")


def test_names_come_from_the_files():
    names = list("abcdefg")
    assert nnet.load(write_published("resnet", label_names=names)).names == names
    assert nnet.load(write_published("hf-vit", id2label=dict(enumerate(names)))).names == names
    assert nnet.load(write_published("hf-resnet")).names is None  # LABEL_0 and so on


@pytest.mark.parametrize(
    ("processor", "resized", "side"),
    [
        (
            {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}},
            (32, 32),
            32,
        ),
        (
            {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 35, "resample": 3},
            (60, 40),
            35,
        ),
        (
            {
                "image_processor_type": "BitImageProcessor",
                "size": {"shortest_edge": 58},
                "crop_size": 56,
            },
            (87, 58),
            56,
        ),
    ],
)
def test_transformers_preprocessing(processor, resized, side):
    folder = write_published("hf-resnet")
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    noise = np.random.default_rng(0).integers(40, 215, (6, 9, 3), np.uint8)
    photo = Image.fromarray(noise).resize((300, 200), Image.Resampling.BILINEAR)
    left, top = (round((length - side) / 2) for length in resized)
    expected = photo.resize(resized, 2 if side == 32 else 3).crop(
        (left, top, left + side, top + side)
    )
    model = learner_of(nnet.load(folder)).model
    assert abs(255 * model.as_inputs([photo])[0][0] - expected).max() < 1.5


def test_weights_of_16_bits():
    folder, x = write_published("resnet"), np.ones((1, 32, 32, 3), np.float32)
    exact, tensors = nnet.load(folder).embed(x), load_file(folder / "model.safetensors")
    save_file({k: v.astype(np.float16) for k, v in tensors.items()}, folder / "model.safetensors")
    assert_close(nnet.load(folder).embed(x), exact, 0.01)
    halves = {
        k: (v.astype(np.float32).view(np.uint32) >> 16).astype("<u2") for k, v in tensors.items()
    }
    save_file({k: np.asarray(v) for k, v in halves.items()}, folder / "model.safetensors")
    content = (folder / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(b'"U16"', b'"BF16"')
    (folder / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + content[end:]
    )
    assert_close(nnet.load(folder).embed(x), exact, 0.2)


def test_files_that_are_missing_or_damaged():
    weights = write_published("resnet") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(nnet.Error, match="damaged or cut short"):
        nnet.load("resnet")
    weights.rename("resnet/pytorch_model.bin")
    with pytest.raises(nnet.Error, match=r"no model\.safetensors; nnet reads no pickles"):
        nnet.load("resnet")


def test_without_a_network_only_the_cache_serves(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    home = tmp_path / "hub/models--someone--thin"
    write_published("resnet", home / "snapshots" / ("a" * 40))
    (home / "refs").mkdir()
    (home / "refs/main").write_text("a" * 40)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert nnet.load("hf:someone/thin").input_shape == (32, 32, 3)
    with pytest.raises(nnet.Error, match=r"hf:someone/other: its config\.json is not in the cache"):
        nnet.load("hf:someone/other")


@pytest.mark.usefixtures("hub_resnet")
def test_the_hubs_resnet_is_the_shipped_cfg_with_its_weights():
    x = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    name = "hf:timm/resnet18.a1_in1k"
    assert_close(nnet.load(name).predict(x), nnet.load("resnet18", name).predict(x))


def test_a_stated_problem_or_task_is_never_passed_over():
    network, x = (
        nnet.load(write_published("hf-vit", problem_type="multi_label_classification")),
        np.ones((1, 32, 32, 3)),
    )
    assert_close(network.predict(x), 1 / (1 + np.exp(-network(x))))
    with pytest.raises(nnet.Error, match="no head for segment"):
        nnet.load("hf-vit", settings={"task": "segment"}).infer(x[0])
