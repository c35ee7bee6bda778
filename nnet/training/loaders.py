"""Makes a run's training loader, from the cfg or from a user's own."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import DamagedImage, Error, located, printable, suggest, warn
from nnet._support.files import beside
from nnet.data import Dataset, Loader
from nnet.data.box_augment import random_size
from nnet.data.loader import RunLoader, antialiases, changed_loader, resize_of
from nnet.data.samplers import SAMPLERS, Cycle, read_order, read_weights
from nnet.data.sources import Subset
from nnet.data.survey import channel_moments, even_sample
from nnet.learner.learner import Learner
from nnet.training.validation import loader_for, target_options
from nnet.vision.preprocess import Preprocess

TRIED_IMAGES = 2


def training_loader(learner: Learner, dataset: Dataset, **options: Any) -> RunLoader:
    """A loader of the training split, with the recipe's order and augmentation."""
    keys, net = learner.recipe.data, learner.settings.net
    options |= {"augment": keys.augment.active, "seed": learner.state.seed}
    loader = loader_for(learner, dataset.train, learner.recipe.batch, **options)
    order: dict[str, Any] = {"sampler": keys.sampler}
    # Users count the images as they listed them, before any were held out.
    listed, kept = dataset.train, np.arange(len(dataset.train))
    if dataset.held_from and isinstance(dataset.train, Subset):
        listed, kept = dataset.held_from, dataset.train.indices
    if keys.sampler not in SAMPLERS:
        path = beside(keys.sampler, learner.settings.path)
        if not path.is_file():
            raise Error(
                f"{net.entries['sampler'].place}: sampler={printable(keys.sampler)} is no file of "
                f"indices, and no sampler; {suggest(keys.sampler, SAMPLERS)}"
            )
        order["sampler"] = _cycle(path, len(listed), kept)
    if keys.sample_weights:
        path = beside(keys.sample_weights, learner.settings.path)
        if len(weights := read_weights(path)) != len(listed):
            raise Error(
                f"{printable(path)}: it has {len(weights):,} weights, for {len(listed):,} images"
            )
        order["weights"] = weights[kept]
    blamed = net.entries.get("sample_weights") or net.entries.get("sampler") or net
    with located(blamed.place):
        return changed_loader(loader, **order)


def vary_size(learner: Learner, loader: RunLoader) -> None:
    """Has the loader change the images' size as random= asks. The run's length must be known."""
    factor, state, model = learner.recipe.data.size_factor, learner.state, learner.model
    if factor != 1:
        size, unit = (model.input_shape[0], model.input_shape[1]), model.graph.coarsest_stride
        size_at = partial(random_size, size, factor, unit, state.seed, state.length)
        loader.pacing = replace(loader.pacing, size_at=size_at)


def _cycle(path: Path, listed: int, kept: Any) -> Cycle:
    indices, epochs = read_order(path, listed)
    is_kept = np.isin(indices, kept)
    if not is_kept.any():
        raise Error(f"{printable(path)}: all of its images are held out; set valid_fraction=0")
    if not is_kept.all():
        warn(
            f"{printable(path)}: {(~is_kept).sum():,} of its {len(indices):,} indices are of held-"
            "out images, and are passed over; valid_fraction=0 would train on all"
        )
    return Cycle(np.searchsorted(kept, indices[is_kept]), -(-int(is_kept.sum()) // epochs))


def adopted(learner: Learner, given: Loader) -> RunLoader:
    """A user's loader, fitted to the model. Validation and prediction must see images as it does,
    so the model first takes over its preprocessing."""
    learner.recipe = replace(learner.recipe, batch=given.batch)
    fit = learner.model.preprocess = preprocess_with(given, learner.model.preprocess)
    learner.choose_task()
    options = target_options(learner)
    options |= {} if given.ignore_label is None else {"ignore_label": given.ignore_label}
    return changed_loader(
        given,
        **options,
        size=(fit.height, fit.width),
        channels=fit.channels,
        classes=learner.model.classes,
        pixel_range=fit.pixel_range,
        antialias=fit.antialias,
        bicubic=fit.bicubic,
        crop_fraction=fit.crop_fraction,
        epochs=None,
    )


def preprocess_with(loader: Loader, fit: Preprocess) -> Preprocess:
    """The model's preprocessing, with what a loader asks for besides."""
    if 0 < (loader.pixel_range or 0) < 1:
        raise Error(f"the Loader's pixel_range must be at least 1, not {loader.pixel_range}")
    bicubic = fit.bicubic or loader.bicubic
    resize = resize_of(loader) if loader.letterbox or loader.resize else fit.resize
    takes_crop = loader.crop_fraction != 1 and resize == "cover"
    return replace(
        fit,
        pixel_range=loader.pixel_range or fit.pixel_range,
        antialias=bicubic or antialiases(loader) or (fit.antialias and loader.antialias is None),
        bicubic=bicubic,
        crop_fraction=loader.crop_fraction if takes_crop else fit.crop_fraction,
        resize=resize,
    )


def check_targets(learner: Learner, loader: RunLoader) -> Shape | None:
    """Tries a few, so that those of the wrong kind are refused before the run begins. Returns the
    shape of one as the heads take it, unless those images are damaged."""
    learner.task.check_loader(loader)
    options = {"sampler": "sequential", "weights": None, "shard": (0, 1), "damaged": "stop"}
    few = changed_loader(loader, batch=TRIED_IMAGES, workers=0, **options)
    few.cache = loader.cache
    with suppress(DamagedImage):  # which the run meets in its turn, and may skip
        batch = next(iter(few))
        with located("the training targets"):
            return learner.task.targets.encode(batch.targets, len(batch.images)).shape[1:]
    return None


def measure_moments(learner: Learner, loader: Loader) -> None:
    with even_sample(loader, int(np.prod(learner.model.input_shape))) as sample:
        sample.skipped = dict(loader.skipped)
        learner.model.set_moments(*channel_moments(batch.images for batch in sample))
