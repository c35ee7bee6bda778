from pathlib import Path

import pytest

import nnet
from nnet.learner.learner import learner_of
from tests.helpers import cfg_text, digest

NET = "[net] height=8 width=8 channels=3"  # lines 1 to 4


def load(words, **options):
    Path("a.cfg").write_text(cfg_text(words))
    return nnet.load("a.cfg", **options)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{NET} [convolutionl]", r"5: \[convolutionl\] is not a known .* 'convolutional'"),
        (f"{NET} [conv] xnor=1", "6: xnor= is not supported"),
        (f"{NET} [soft] tree=9k.tree", "6: tree= is not supported"),
        (f"{NET} [conv] [Gaussian_yolo]", r"6: \[Gaussian_yolo\] is not supported"),
        (f"{NET} [conv] [contrastive]", r"6: \[contrastive\] is not supported"),
        (
            "[conv] height=8 width=8 channels=1 biases=1, weights=1,",
            "1: the dialect of 2014, .* not supported",
        ),
        (f"{NET} [lstm]", r"5: \[lstm\] is not supported"),
        (f"{NET} [conv] size=1 activation=leeky", "7: .*unknown activation 'leeky'.* 'leaky'"),
        (f"{NET} [conv] size=9", "[56]: .*9x9 filter does not fit the 8x8 input; add padding"),
        (f"{NET} [conv] filters=4 groups=2", "7: .*groups=2 must divide the input's 3 channels"),
        (f"{NET} [conv] stride=0", "6: stride=0: must be at least 1"),
        (f"{NET} [conv] filters=1e3", "6: filters=1e3: expected a whole number"),
        (f"{NET} [conv] filters", "6: expected .*key=value"),
        (f"{NET} [conv] [max] stride=2 [route] layers=0,1", "8: .*cannot join 8x8x1 and 4x4x1"),
        (f"{NET} [conv] [route] layers=-2", "7: layers=-2: there is no layer -2"),
        (f"{NET} [conv] [shortcut]", "6: .*add from="),
        (f"{NET} [conv] [conv] filters=2 share_index=0", "8: .*share_index needs layer 0"),
        (f"{NET} [maxpool] size=2 padding=4", "7: .*windows of size=2 empty"),
        (f"{NET} [crop] crop_height=9 crop_width=2", "5: .*9x2 crop does not fit"),
        (f"{NET} [dropout] probability=1", "6: .*below 1"),
        (f"{NET} learning_rate=0,01 [soft]", "5: .*a point for decimals"),
        (f"{NET} learning_rate=nan [soft]", "5: .*expected a number"),
        (f"{NET} policy=cosin [soft]", "5: .*'cosine'"),
        (f"{NET} policy=steps steps=1,2 scales=.1 [soft]", "6: .*2 steps and 1 scales"),
        (f"{NET} epochs=2 max_batches=5 [soft]", "5: .*both epochs and max_batches"),
        ("[net] height=8 [soft]", "1: .*add width= and channels="),
        ("[conv]", r"1: .*start with a \[net\]"),
        (NET, " there are no layers"),
    ],
)
def test_errors_name_the_line(words, message):
    with pytest.raises(nnet.Error, match=f"^a.cfg:{message}"):
        load(words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{NET} lerning_rate=1 [soft]", "5: .*'lerning_rate'; did you mean 'learning_rate'"),
        (f"{NET} [conv] batch_normalise=1", "6: .*did you mean 'batch_normalize'"),
        (f"{NET} [conv] assisted=1", "6: .*'assisted'$"),
        (f"{NET} [conv] filters=", "6: 'filters' has no value"),
    ],
)
def test_unread_keys_are_warned_of(words, message):
    with pytest.warns(nnet.InputWarning, match=f"^a.cfg:{message}"):
        load(words)


def test_the_first_of_two_keys_wins():
    with pytest.warns(nnet.InputWarning, match="a.cfg:7: 'filters' is ignored, as line 6"):
        network = load(f"{NET} [conv] filters=2 filters=5")
    assert network.parameters["0.convolutional.bias"].shape == (2,)


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("=", " = ").replace("\n", " \t\n\n  "),
        lambda text: text.replace("\n", " # filters=9\n"),
        lambda text: text.replace("filters=8", "filters=8#16").replace("leaky", "leaky;relu"),
        lambda text: text.replace("convolutional", "conv").rstrip(),
    ],
)
def test_a_cfg_as_people_type_it_means_the_same(make_cfg, retype):
    Path("typed.cfg").write_bytes(retype(Path(make_cfg()).read_text()).encode())
    clean, typed = nnet.load(make_cfg()), nnet.load("typed.cfg")
    assert (digest(typed), learner_of(typed).recipe) == (digest(clean), learner_of(clean).recipe)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_named(encoding):
    Path("a.cfg").write_bytes(f"# é\n{cfg_text(NET)}".encode(encoding))
    with pytest.raises(nnet.Error, match=r"a\.cfg: .*save it as UTF-8"):
        nnet.load("a.cfg")


def test_a_path_keeps_its_spaces_and_is_found_beside_the_cfg():
    Path("project/My Drive/set#2").mkdir(parents=True)
    Path("project/a.cfg").write_text(cfg_text(NET) + "data = My Drive/set#2  # photos\n[soft]")
    assert learner_of(nnet.load("project/a.cfg")).named_data == Path("project/My Drive/set#2")


def test_settings_reach_layers_and_the_saved_cfg():
    settings = {"batch": 4, "0.filters": 6, "conv.activation": "relu", "net.height": 9}
    network = load(f"{NET} #kept [conv] filters=2 [conv] activation=tanh", settings=settings)
    network.save("b.cfg")
    expected = "[net] batch=4 height=9 width=8 channels=3 #kept "
    expected += "[conv] activation=relu filters=6 [conv] activation=relu"
    assert Path("b.cfg").read_text() == cfg_text(expected)


@pytest.mark.parametrize(
    ("key", "message"),
    [("lerning_rate", "learning_rate"), ("3.size", "layers 0 to 0"), ("pool.size", r"no \[pool\]")],
)
def test_a_mistyped_setting_is_an_error(key, message):
    with pytest.raises(nnet.Error, match=f"--set {key}: .*{message}"):
        load(f"{NET} [conv]", settings={key: 1})


@pytest.mark.parametrize(
    ("keys", "settings", "expected"),
    [
        ({"max_batches": 100}, {"max_batches": 50}, (50, 5, (30, 40))),
        ({"max_batches": 100}, {"max_batches": 50, "burn_in": 7}, (50, 7, (30, 40))),
        ({"max_batches": 100}, {"epochs": 5}, (30, 3, (18, 24))),
        ({"max_batches": None, "epochs": 20}, {"max_batches": 12}, (12, 1, (6, 8))),
    ],
)
def test_a_new_length_rescales_the_schedule(make_cfg, keys, settings, expected):
    cfg = make_cfg(burn_in=10, policy="steps", steps="60,80", scales=".1,.1", **keys)
    nnet.train(cfg, out="run", settings=settings)
    network = nnet.load("run/last.safetensors")
    schedule = learner_of(network).recipe.schedule
    assert (network.step, schedule.burn_in, schedule.steps) == expected


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("learning_rte", "learning_rate"),
        ("momentun", "momentum"),
        ("Batch", None),  # which is set too
        ("EPOCHS", "epochs"),
        ("flpi", "flip"),
        *(
            (key, None)
            for key in ("blur", "mosaic", "time_steps", "gaussian_noise", "max_chart_loss")
        ),
    ],
)
def test_a_key_is_offered_only_if_it_is_close(make_cfg, key, hint):
    with pytest.warns(nnet.InputWarning) as caught:
        nnet.load(make_cfg(learning_rate=None, flip=None, **{key: 1}))
    ending = f"; did you mean '{hint}'?" if hint else ""
    assert str(caught[0].message).endswith(f"does not use '{key}'{ending}")
