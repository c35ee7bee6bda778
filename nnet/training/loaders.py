"""Makes a run's training loader, from the cfg or from a user's own."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.errors import Error, located, printable, suggest, warn
from nnet._support.files import beside
from nnet.data import Dataset, Loader
from nnet.data.box_augment import random_size
from nnet.data.samplers import SAMPLERS, Cycle, read_order, read_weights
from nnet.data.sources import Subset
from nnet.data.survey import channel_moments, even_sample
from nnet.network import Network
from nnet.training.validation import loader_for


def training_loader(network: Network, dataset: Dataset, **options: Any) -> Loader:
    """With the cfg's order and augmentation."""
    keys, net = network._recipe.data, network._cfg.net
    options |= {"augment": keys.augment.active, "seed": network._record.seed}
    loader = loader_for(network, dataset.train, network._recipe.batch, **options)
    order: dict[str, Any] = {"sampler": keys.sampler}
    # Users count the images as they listed them, before any were held out.
    listed, kept = dataset.train, np.arange(len(dataset.train))
    if dataset.held_from and isinstance(dataset.train, Subset):
        listed, kept = dataset.held_from, dataset.train.indices
    if keys.sampler not in SAMPLERS:
        path = beside(keys.sampler, network._cfg.path)
        if not path.is_file():
            raise Error(
                f"{net.entries['sampler'].place}: sampler={printable(keys.sampler)} is no file of "
                f"indices, and no sampler; {suggest(keys.sampler, SAMPLERS)}"
            )
        order["sampler"] = _cycle(path, len(listed), kept)
    if keys.sample_weights:
        path = beside(keys.sample_weights, network._cfg.path)
        if len(weights := read_weights(path)) != len(listed):
            raise Error(
                f"{printable(path)}: it has {len(weights):,} weights, for {len(listed):,} images"
            )
        order["weights"] = weights[kept]
    blamed = net.entries.get("sample_weights") or net.entries.get("sampler") or net
    with located(blamed.place):
        return loader._with(**order)


def vary_size(network: Network, loader: Loader) -> None:
    """For a detector's `random`, once the run's length is known."""
    keys, record, graph = network._recipe.detect, network._record, network._graph
    if not keys or keys.random == 1:
        return
    size = network.input_shape[0], network.input_shape[1]
    loader._size_at = partial(
        random_size, size, keys.random, graph.coarsest_stride, record.seed, record.length
    )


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


def adopted(network: Network, given: Loader) -> Loader:
    """A user's loader, fitted to the network. What validation and prediction must repeat goes into
    the cfg first, and all three then read it from there."""
    network._set_keys({"batch": str(given.batch), **differing_keys(network, given)}, "the loader")
    fit = network._preprocess
    return given._with(
        boxes=fit.resize != "cover",
        letterbox=fit.resize == "letterbox",
        size=(fit.height, fit.width),
        channels=fit.channels,
        classes=network._classes,
        pixel_range=fit.pixel_range,
        antialias=fit.antialias,
        bicubic=fit.bicubic,
        crop_fraction=fit.crop_fraction,
        epochs=None,
    )


def differing_keys(network: Network, loader: Loader) -> dict[str, str]:
    """The preprocessing that a loader asks for and the network lacks, as keys of [net]."""
    fit, keys = network._preprocess, {}
    antialias = loader._antialiases or (fit.antialias and loader.antialias is None)
    if loader.pixel_range and loader.pixel_range != fit.pixel_range:
        keys["pixel_range"] = str(loader.pixel_range)
    if antialias != fit.antialias and not fit.bicubic:
        keys["antialias"] = str(int(antialias))
    if loader.bicubic and not fit.bicubic:
        keys["bicubic"] = "1"
    if loader.crop_fraction not in (1, fit.crop_fraction) and fit.resize == "cover":
        keys["crop_fraction"] = str(loader.crop_fraction)
    if loader.letterbox and fit.resize == "stretch":
        keys["letter_box"] = "1"
    return keys


def measure_moments(network: Network, loader: Loader) -> None:
    with even_sample(loader, int(np.prod(network.input_shape))) as sample:
        sample.skipped = dict(loader.skipped)
        network._set_moments(*channel_moments(batch.images for batch in sample))
