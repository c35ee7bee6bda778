"""Opens a run's data, checks it against the network, and records it there."""

import hashlib
import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nnet._support.errors import Error, Report, printable, refuse, warn
from nnet._support.files import PathLike, beside
from nnet._support.ranks import ALONE, Ranks
from nnet.data import Dataset, Loader
from nnet.data.dataset import account_of, splits_of, with_validation
from nnet.data.holdout import fingerprint
from nnet.data.iterator import Pacing
from nnet.data.loader import augmentation_of
from nnet.data.samplers import Cycle
from nnet.data.sources import Arrays, Source, as_source, whole
from nnet.data.sources.boxes import box_classes, boxes_of
from nnet.data.sources.masked import masked_of
from nnet.data.sources.reading import MaskCoding
from nnet.data.targets.classes import ClassTargets, warn_of_sparse_classes
from nnet.data.targets.numbers import NumberTargets
from nnet.formats.cfg.data_keys import preprocess_keys
from nnet.learner.adapting import adapt, kinds_to_read
from nnet.learner.learner import Learner
from nnet.training.continuity import full_fingerprint
from nnet.training.data_checks import check_before_use, warn_of_shared_images
from nnet.training.loaders import (
    adopted,
    check_targets,
    measure_moments,
    preprocess_with,
    training_loader,
)
from nnet.training.validation import Validation, check_source

Data = PathLike | Dataset | Source | Loader | tuple[Any, Any]


class Inputs:
    """A run's loader and its validation, which share the cfg's cache. `epoch` counts draws."""

    def __init__(
        self, learner: Learner, data: Data | None, ranks: Ranks = ALONE, held: Data | None = None
    ) -> None:
        """Opens the data. If `held` is given, it replaces the data's own validation split."""
        self.dataset = dataset = open_for_training(learner, data, held=held)
        learner.check_trainable()
        check_source(learner, dataset.train)
        check_before_use(splits_of(dataset, "train", "valid"), learner.recipe.data.damaged, ranks)
        warn_of_shared_images(splits_of(dataset), ranks)
        train, valid = len(dataset.train), len(dataset.valid or ())
        cache_mb = learner.recipe.data.cache_mb / (train + valid) / ranks.neighbours
        if isinstance(data, Loader):
            self.loader = adopted(learner, data)
        else:
            self.loader = training_loader(learner, dataset, cache_mb=cache_mb * train)
        if isinstance(held, Loader):
            _check_validation_loader(learner, held)
        if ranks.size > 1:
            self.loader.shard = ranks.rank, ranks.size
            self.loader.pacing = Pacing(subdivisions=learner.recipe.subdivisions)
        sampler = self.loader.sampler
        self.epoch = sampler.epoch if isinstance(sampler, Cycle) else train
        self.validation = None
        if len(learner.model.input_shape) == 3 and not learner.model.graph.normalization:
            _warn_of_unscaled(dataset.train)
        self.target_shape = check_targets(learner, self.loader)
        if dataset.valid:
            self.validation = Validation([learner], dataset.valid, ranks, cache_mb * valid)
            self.validation.read_through()  # so that a damaged image cannot cost a run its work
        if learner.model.awaits_moments:
            measure_moments(learner, self.loader)
        self._note_data(learner, is_users_loader=isinstance(data, Loader))

    def close(self) -> None:
        self.loader.close()
        if self.validation:
            self.validation.close()

    def _note_data(self, learner: Learner, is_users_loader: bool) -> None:
        """Notes the data in the learner, so that a resumed run can tell whether it is the same."""
        dataset, record, loader = self.dataset, learner.state, self.loader
        learner.model.names, record.data = dataset.names or learner.model.names, dataset.location
        record.images = len(dataset.train)
        order = loader.sampler.indices if isinstance(loader.sampler, Cycle) else loader.weights
        record.fingerprints = {"images": fingerprint(dataset.train)}
        if order is not None:
            record.fingerprints["order"] = hashlib.sha256(np.array(order).data).hexdigest()[:16]
        elif isinstance(loader.sampler, str):
            record.fingerprints["order"] = loader.sampler
        if isinstance(whole(dataset.train, np.arange(0))[0], Arrays):
            record.fingerprints["arrays"] = full_fingerprint(dataset.train)
        if is_users_loader:  # the cfg does not have these
            augment = "a function" if callable(loader.augment) else augmentation_of(loader).active
            record.fingerprints["loader"] = f"seed={loader.seed} augment={augment}"
        record.valid_fingerprint = full_fingerprint(dataset.valid)
        # The saved cfg must name what it was trained on, from wherever it is read.
        data, cfg = replace(learner.recipe.data, location=dataset.location), learner.settings.path
        if isinstance(loader.sampler, Cycle):
            data = replace(data, sampler=str(beside(data.sampler, cfg).resolve()))
        if data.sample_weights:
            data = replace(data, sample_weights=str(beside(data.sample_weights, cfg).resolve()))
        learner.recipe = replace(learner.recipe, data=data)


def _warn_of_unscaled(source: Source) -> None:
    base = whole(source, np.arange(0))[0]
    if not isinstance(base, Arrays) or base.images.dtype.kind != "f":
        return
    if (largest := base.images[:64].max()) > 16:  # beyond what standardising gives
        warn(f"float pixels are taken as 0 to 1, but these reach {largest:g}; divide them")


def open_for_training(
    learner: Learner, data: Data | None, report: Report = refuse, held: Data | None = None
) -> Dataset:
    dataset = _open(learner, data, report)
    if held is not None:
        everything, valid = dataset.held_from or dataset.train, _validation(learner, dataset, held)
        dataset = replace(
            dataset, train=everything, valid=valid, held_from=None, validation="given"
        )
    if not len(dataset.train):
        raise Error(f"{printable(dataset.location or 'the data')}: it has no training images")
    for split, source in (("training", dataset.train), ("validation", dataset.valid)):
        if source and boxes_of(source) and not len(box_classes(source)):
            warn(f"none of the {split} images has a box")
    fits_classes = _fits_classes(learner)
    adapt(learner, dataset)
    learner.task.targets.check_names(dataset, learner.model.names_are_given, report)
    if (
        fits_classes
        and not dataset.names
        and isinstance(learner.task.targets, ClassTargets | NumberTargets)
    ):
        warn_of_sparse_classes(dataset.train, learner.model.classes)
    if dataset.names and len(dataset.names) < learner.model.classes:
        warn(
            f"the data has {len(dataset.names)} classes, but the network {learner.model.classes} "
            "outputs; --fit-classes would drop the others"
        )
    return dataset


def _fits_classes(learner: Learner) -> bool:
    return learner.fits_classes or learner.follows_data or bool(learner.pretrained)


def _kind_of(learner: Learner, dataset: Dataset) -> str:
    return account_of(dataset).targets if dataset.location else next(iter(kinds_to_read(learner)))


def _validation(learner: Learner, dataset: Dataset, held: Data) -> Source:
    """The validation split of `held` or, if it has no splits, all of it. Classes match by name."""
    names = dataset.names or learner.model.names
    if isinstance(held, str | os.PathLike):
        keys = replace(learner.recipe.data, valid_fraction=None, valid_group=None)
        masked = masked_of(dataset.train)
        like: dict[str, Any] = {
            "targets": _kind_of(learner, dataset),
            "_coding": masked.coding if masked else learner.task.mask_coding,
        }
        held = keys.open(held, names, learner.model.input_shape, **like)
    if not isinstance(held, Dataset):
        return held.source if isinstance(held, Loader) else as_source(held)
    place, theirs = printable(held.location or "valid"), held.names or []
    numbers = [str(number) for number in range(len(theirs))]
    if theirs and not names and theirs != numbers:
        raise Error(
            f"{place}: its classes have names, but the training labels are bare numbers; to match "
            "them, set the network's names"
        )
    if names and theirs and theirs != names[: len(theirs)]:
        raise Error(
            f"{place}: its classes are numbered differently from the training data's; pass its "
            "path, or open it with the training data's names"
        )
    return held.unsplit or held.valid or held.train


def _check_validation_loader(learner: Learner, loader: Loader) -> None:
    """Refuses a loader that would show validation other images than prediction will see."""
    present = learner.model.preprocess
    if keys := preprocess_keys(preprocess_with(loader, present), present):
        key, value = next(iter(keys.items()))
        raise Error(
            f"the validation's Loader has {key}={value}, and the training has not; set both"
        )
    if loader.augment:
        warn("validation is never augmented, so its Loader's augment= is not applied")


def _open(learner: Learner, data: Data | None, report: Report) -> Dataset:
    if data is None:
        data = learner.named_data or learner.state.data
    if data is None:
        place = learner.settings.net.place
        raise Error(f"{place}: there is no data; add data= to [net], or pass --data")
    if isinstance(data, str | os.PathLike):
        return _open_by_name(learner, data, report)
    if isinstance(data, Loader):
        return Dataset(data.source, validation="a Loader has no validation split")
    if isinstance(data, Dataset):
        return data
    keys = learner.recipe.data
    split = partial(
        with_validation, {"train": as_source(data)}, keys.valid_fraction, keys.valid_group
    )
    dataset, trained_on = split(), learner.state.fingerprints
    # The first release's runs did not keep copies together.
    plain = split(minds_copies=False) if trained_on else dataset
    if "arrays" in trained_on:
        return plain if trained_on["arrays"] == full_fingerprint(plain.train) else dataset
    return plain if trained_on.get("images") == fingerprint(plain.train) else dataset


def _open_by_name(learner: Learner, location: PathLike, report: Report) -> Dataset:
    """Classes that a trained network knows keep their numbers. Other classes replace its own."""
    model, fits, options = (
        learner.model,
        _fits_classes(learner),
        dict[str, Any](targets=kinds_to_read(learner)),
    )
    if (
        fits
        and model.has_learned
        and not any(map(learner.settings.net.is_overridden, ("mask_values", "mask_colours")))
    ):
        options["_coding"] = (
            MaskCoding()
        )  # the data's own replaces the one that it was trained with

    def open_with(names: list[str] | None) -> Dataset:
        return learner.open_data(location, names, report, **options)

    if model.names_are_given and not learner.fits_classes:
        return open_with(model.names)
    dataset = open_with(None)
    if model.names_are_given and not dataset.names:
        return replace(dataset, names=model.names)
    if not model.names or dataset.names in (None, model.names):
        return dataset
    if fits and set(dataset.names or ()) != set(model.names):
        return dataset
    if set(dataset.names or ()) <= set(model.names):
        return open_with(model.names)
    warn("the weights were trained on other classes, which the data's now replace")
    return dataset
