"""What a run decides lives in the model, the recipe and the state, and survives a pickle."""

import copy
import pickle
import pickletools
from dataclasses import asdict

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnet
from nnet import layers
from nnet._support.errors import Place, fault_of
from nnet.data import Loader
from nnet.formats.checkpoint import read_checkpoint
from nnet.learner.learner import learner_of
from tests.helpers import SMALL, digest, stripes

STEPS = {"policy": "steps", "steps": "12,18", "scales": "0.1,0.1", "burn_in": 6}


@pytest.mark.filterwarnings("ignore:Darknet does not normalise")
def test_a_run_never_changes_its_settings_and_yet_saves_what_it_decided(make_cfg):
    cfg = make_cfg(SMALL.replace("output=3", "output=7"), normalize="dataset", **STEPS)
    network = nnet.load(cfg, settings={"epochs": 1})
    before = asdict(learner_of(network).settings)
    nnet.train(network, Loader(stripes(96, 0), 8, antialias=True), "run", fit_classes=True)
    assert asdict(learner_of(network).settings) == before
    network.save("saved.safetensors")
    saved = learner_of(nnet.load("saved.safetensors"))
    assert saved.recipe.schedule == learner_of(network).recipe.schedule
    assert (saved.recipe.batch, saved.recipe.schedule.steps) == (8, (6, 9))
    assert saved.model.preprocess.antialias and saved.settings.keys()["3.output"] == "3"
    assert "mean" in saved.settings.net.entries


def test_a_copy_made_before_training_stretches_its_schedule_alike(make_cfg):
    network = nnet.load(make_cfg(**STEPS), settings={"epochs": 1})
    twin = copy.deepcopy(network)
    assert digest(nnet.train(network, out="a")) == digest(nnet.train(twin, out="b"))
    again = pickle.loads(pickle.dumps(network))
    assert learner_of(again).recipe == learner_of(network).recipe


def test_a_pickle_names_only_public_classes(make_cfg):
    network = nnet.train(make_cfg(ema_alpha=0.9, max_batches=2), out="run")
    optimizer = nnet.optim.Adam(network)
    optimizer.step()
    texts = [argument for _, argument, _ in pickletools.genops(pickle.dumps((network, optimizer)))]
    modules = {text for text in texts if isinstance(text, str) and text.startswith("nnet.")}
    assert modules == {"nnet.network", "nnet.layers", "nnet.optim"}


def test_a_copy_made_during_a_run_has_the_average_as_a_checkpoint_does(make_cfg):
    def look(progress):
        if progress.step == 5:
            progress.network.save("then.safetensors")
            copy.deepcopy(progress.network).save("copied.safetensors")

    nnet.train(make_cfg(ema_alpha=0.9, max_batches=8), out="run", callbacks=[look])
    np.testing.assert_equal(load_file("copied.safetensors"), load_file("then.safetensors"))


def test_an_array_taken_before_a_run_shows_the_average_after_it(make_cfg):
    network = nnet.load(make_cfg(ema_alpha=0.9, valid_every=4))
    held = network.parameters["0.convolutional.weight"].value
    nnet.train(network, out="run")
    assert (held == load_file("run/last.safetensors")["0.convolutional.weight"]).all()


def test_a_built_network_stores_its_settings_and_no_cfg():
    stack = [layers.Connected(4), layers.Connected(2), layers.Softmax()]
    nnet.build(stack, (3,), settings={"batch": 5, "1.learning_rate": 0.5}).save("a.safetensors")
    checkpoint = read_checkpoint("a.safetensors")
    assert checkpoint.cfg is None
    assert checkpoint.settings.items() >= {"batch": "5", "1.learning_rate": "0.5"}.items()
    changed = nnet.load("a.safetensors", settings={"batch": 6})
    assert changed.parameters["1.connected.weight"].rate == 0.5


def test_heads_that_share_their_weights_still_do_with_other_classes(make_cfg):
    head = "[conv] filters=4 size=1 activation=linear {} [avgpool] [softmax]"
    words = (
        f"[conv] filters=4 size=3 {head.format('')} [route] layers=0 {head.format('share_index=1')}"
    )
    network = nnet.load(make_cfg(words))
    names = list(network.parameters)
    network.fit_classes(6)
    network.save("six.cfg")
    assert list(network.parameters) == list(nnet.load("six.cfg").parameters) == names
    tied = nnet.load(make_cfg(f"[conv] filters=4 [conv] filters=4 {head.format('share_index=1')}"))
    with pytest.raises(nnet.Error, match=r"layer 2\.convolutional"):
        tied.fit_classes(6)


def test_a_fault_in_a_file_is_a_value(make_cfg):
    with pytest.raises(nnet.Error) as refusal:
        nnet.load(make_cfg(policy="stepz"))
    fault = fault_of(refusal.value)
    assert fault.place == Place("small.cfg", 11) and str(fault) == str(refusal.value)


def test_a_built_network_resumes_though_a_callback_changed_a_layer():
    def trained(last_step, **options):
        def anneal(progress):
            dropout.probability = 0.1
            return progress.step == last_step

        dropout, keys = layers.Dropout(0.5), {"batch": 4, "max_batches": 6, "height": 12}
        network = nnet.build(
            [dropout, layers.Connected(3), layers.Softmax()], (12, 12, 1), settings=keys
        )
        return nnet.train(network, stripes(24, 0), "run", callbacks=[anneal], **options)

    assert (trained(3).step, trained(6, resume=True).step) == (3, 6)


def test_the_saved_cfg_of_a_head_that_reads_a_map_has_the_fitted_filters(make_cfg):
    network = nnet.load(make_cfg("[conv] filters=3 size=6 stride=6 [softmax]"))
    network.fit_classes(5)
    pickle.loads(pickle.dumps(network)).save("five.cfg")
    assert nnet.load("five.cfg").parameters["0.convolutional.bias"].shape == (5,)


def test_a_loaders_pixel_range_that_no_cfg_could_hold_is_refused(make_cfg):
    with pytest.raises(nnet.Error, match="pixel_range must be at least 1"):
        nnet.train(make_cfg(), Loader(stripes(24, 0), 8, pixel_range=0.5), "run")


def test_check_lists_the_faults_of_keys_beside_a_layer_that_cannot_be_built(make_cfg, run):
    keys = {"metric": "top3", "crop_fraction": 7, "label_smooth_eps": 2}
    output = run("check", make_cfg("[route] [softmax]", **keys), status=2).out
    assert all(f": {key}=" in output for key in keys) and "add layers=" in output
