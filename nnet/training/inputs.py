"""Opens a run's data, checks it against the network, and records it there."""

import hashlib
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnet.data import Dataset, Loader
from nnet.data.box_augment import random_size
from nnet.data.dataset import with_validation
from nnet.data.holdout import fingerprint
from nnet.data.samplers import SAMPLERS, Cycle, image_classes, read_order, read_weights
from nnet.data.sources import Arrays, Source, Subset, as_source, labels_of, whole
from nnet.data.sources.boxes import box_classes, boxes_of
from nnet.data.survey import channel_moments, even_sample
from nnet.errors import Error, Report, located, printable, refuse, suggest, warn
from nnet.files import PathLike, beside
from nnet.limits import MOST_CLASSES
from nnet.network import Network
from nnet.ranks import ALONE, Ranks
from nnet.tasks import ends_in_cost
from nnet.training.validation import Validation, check_source, loader_for

Data = PathLike | Dataset | Source | Loader | tuple[Any, Any]


class Inputs:
    """A run's loader and its validation, which share the cfg's cache. `epoch` counts draws."""

    def __init__(
        self, network: Network, data: Data | None, ranks: Ranks = ALONE, held: Any = None
    ) -> None:
        """`held` replaces the data's own validation."""
        self.dataset = dataset = open_for_training(network, data, held=held)
        check_source(network, dataset.train)
        train, valid = len(dataset.train), len(dataset.valid or ())
        cache_mb = network._recipe.data.cache_mb / (train + valid) / ranks.neighbours
        if isinstance(data, Loader):
            self.loader = _adopted(network, data)
        else:
            self.loader = training_loader(network, dataset, cache_mb=cache_mb * train)
        if ranks.size > 1:
            self.loader.shard = ranks.rank, ranks.size
            self.loader._passes_per_rank = network._recipe.subdivisions
        sampler = self.loader.sampler
        self.epoch = sampler.epoch if isinstance(sampler, Cycle) else train
        self.validation = None
        if len(network.input_shape) == 3 and not network._graph.normalization:
            _warn_of_unscaled(dataset.train)
        if dataset.valid:
            self.validation = Validation([network], dataset.valid, ranks, cache_mb * valid)
            self.validation.read_through()  # so that a damaged image cannot cost a run its work
        if network._awaits_moments:
            measure_moments(network, self.loader)
        self._record(network)

    def close(self) -> None:
        self.loader.close()
        if self.validation:
            self.validation.close()

    def _record(self, network: Network) -> None:
        dataset, record, loader = self.dataset, network._record, self.loader
        record.names, record.data = dataset.names or network.names, dataset.location
        record.images = len(dataset.train)
        order = loader.sampler.indices if isinstance(loader.sampler, Cycle) else loader.weights
        record.fingerprints = {"images": fingerprint(dataset.train)}
        if order is not None:
            record.fingerprints["order"] = hashlib.sha256(np.array(order).data).hexdigest()[:16]
        elif isinstance(loader.sampler, str):
            record.fingerprints["order"] = loader.sampler
        # The saved cfg must name what it was trained on, from wherever it is read.
        keys, paths = network._recipe.data, {"data": dataset.location}
        if isinstance(loader.sampler, Cycle):
            paths["sampler"] = str(beside(keys.sampler, network._cfg.path).resolve())
        if keys.sample_weights:
            paths["sample_weights"] = str(beside(keys.sample_weights, network._cfg.path).resolve())
        for key, path in paths.items():
            entry = network._cfg.net.entries.get(key)
            if path != (entry and entry.value):
                network._cfg.net.override(key, path, "the run's data")


def _warn_of_unscaled(source: Source) -> None:
    base = whole(source, np.arange(0))[0]
    if not isinstance(base, Arrays) or base.images.dtype.kind != "f":
        return
    if (largest := base.images[:64].max()) > 16:  # beyond what standardising gives
        warn(f"float pixels are taken as 0 to 1, but these reach {largest:g}; divide them")


def open_for_training(
    network: Network, data: Data | None, report: Report = refuse, held: Any = None
) -> Dataset:
    dataset = _open(network, data, report)
    if held is not None:
        everything = dataset.held_from or dataset.train
        dataset = replace(
            dataset, train=everything, valid=as_source(held), held_from=None, validation="given"
        )
    if not len(dataset.train):
        raise Error(f"{printable(dataset.location or 'the data')}: it has no training images")
    for split, source in (("training", dataset.train), ("validation", dataset.valid)):
        if source and boxes_of(source) and not len(box_classes(source)):
            warn(f"none of the {split} images has a box")
    _notice_regression(network, dataset.train)
    if network._fits_classes:
        network.fit_classes(dataset.names or _count_classes(dataset))
    if dataset.names and len(dataset.names) < network._classes:
        warn(
            f"the data has {len(dataset.names)} classes, but the network {network._classes} "
            "outputs; --fit-classes would drop the others"
        )
    return dataset


def _notice_regression(network: Network, source: Source) -> None:
    """A [cost] serves classes and numbers alike, so the targets tell, unless the cfg does."""
    net = network._cfg.net
    if not ends_in_cost(network._graph) or "regress" in net.entries:
        return
    labels = labels_of(source)
    target = np.asarray(source[0][1] if labels is None else labels[0])
    names_classes = "metric" in net.entries and net.entries["metric"].value != "loss"
    if (target.ndim or target.dtype.kind == "f") and not names_classes:
        net.override("regress", "1", "the data's targets")
        network._read_recipe()


def _count_classes(dataset: Dataset) -> int:
    """Of data without names."""
    sources = [source for source in (dataset.train, dataset.valid, dataset.test) if source]
    largest = max(int(image_classes(source, "fit_classes")[1].max()) for source in sources)
    if largest < 0:
        raise Error(
            f"{printable(dataset.location or 'the data')}: it has no boxes, and so no classes"
        )
    if largest >= MOST_CLASSES:
        raise Error(
            f"label {largest:,} would need as many classes; number them from 0, without gaps"
        )
    return largest + 1


def _open(network: Network, data: Data | None, report: Report) -> Dataset:
    if data is None:
        data = network._cfg_data or network._record.data
    if data is None:
        place = network._cfg.net.place
        raise Error(f"{place}: there is no data; add data= to [net], or pass --data")
    if isinstance(data, str | os.PathLike):
        return _open_by_name(network, data, report)
    if isinstance(data, Loader):
        return Dataset(data.source, validation="a Loader has no validation split")
    if isinstance(data, Dataset):
        return data
    keys = network._recipe.data
    return with_validation({"train": as_source(data)}, keys.valid_fraction, keys.valid_group)


def _open_by_name(network: Network, location: PathLike, report: Report) -> Dataset:
    """Classes that a trained network knows keep their numbers. Other classes replace its own."""
    if network._names_are_given and not network._fits_classes:
        return network._open_data(location, network.names, report)
    dataset = network._open_data(location, None, report)
    if network._names_are_given and not dataset.names:
        return replace(dataset, names=network.names)
    if not network.names or dataset.names in (None, network.names):
        return dataset
    if network._fits_classes and set(dataset.names or ()) != set(network.names):
        return dataset
    if set(dataset.names or ()) <= set(network.names):
        return network._open_data(location, network.names, report)
    warn("the weights were trained on other classes, which the data's now replace")
    return dataset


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


def _adopted(network: Network, given: Loader) -> Loader:
    """A user's loader, fitted to the network. What prediction must repeat goes into the cfg."""
    fit, net = network._preprocess, network._cfg.net
    pixel_range = given.pixel_range or fit.pixel_range
    antialias = given._antialiases or (fit.antialias and given.antialias is None)
    net.override("batch", str(given.batch), "the loader")
    if pixel_range != fit.pixel_range:
        net.override("pixel_range", str(pixel_range), "the loader")
    if antialias != fit.antialias:
        net.override("antialias", str(int(antialias)), "the loader")
    if given.bicubic and not fit.bicubic:
        net.override("bicubic", "1", "the loader")
    if given.crop_fraction not in (1, fit.crop_fraction):
        net.override("crop_fraction", str(given.crop_fraction), "the loader")
    if given.letterbox and fit.resize == "stretch":
        net.override("letter_box", "1", "the loader")
    return given._with(
        boxes=fit.resize != "cover",
        letterbox=given.letterbox or fit.resize == "letterbox",
        size=(fit.height, fit.width),
        channels=fit.channels,
        classes=network._classes,
        pixel_range=pixel_range,
        antialias=antialias,
        bicubic=given.bicubic or fit.bicubic,
        crop_fraction=fit.crop_fraction if given.crop_fraction == 1 else given.crop_fraction,
        epochs=None,
    )


def measure_moments(network: Network, loader: Loader) -> None:
    with even_sample(loader, int(np.prod(network.input_shape))) as sample:
        sample.skipped = dict(loader.skipped)
        network._set_moments(*channel_moments(batch.images for batch in sample))
