"""The checks of `check` that decode no image, which training and validation make too."""

import warnings
from collections.abc import Mapping
from functools import partial

import numpy as np

from nnet._support.errors import DamagedImage, Error, InputWarning, printable, warn
from nnet._support.files import PathLike
from nnet._support.ranks import Ranks
from nnet.data.audit import Audit
from nnet.data.copies import copy_groups
from nnet.data.damage import HOW_TO_SKIP
from nnet.data.dataset import Dataset, account_of, location_of
from nnet.data.glance import evident_faults
from nnet.data.numbering import are_numbers
from nnet.data.sources import Arrays, Files, Source, Subset, whole
from nnet.data.sources.boxes import boxes_of
from nnet.learner.learner import Learner


def check_before_use(splits: Mapping[str, Source], damaged: str, ranks: Ranks) -> None:
    """Refuses now what would stop a run later, or teach it wrong boxes. Each rank takes a part."""
    with ranks.sharing_errors():
        for source in splits.values():
            if damaged == "skip" and not boxes_of(source):
                continue
            part = np.array_split(np.arange(len(source)), ranks.size)[ranks.rank]
            for error in evident_faults(Subset(source, part)):
                if not isinstance(error, DamagedImage):
                    raise error
                if damaged != "skip":
                    raise DamagedImage(f"{error}; {HOW_TO_SKIP}")


def warn_of_shared_images(splits: Mapping[str, Source], ranks: Ranks) -> None:
    """Shards and arrays on the disk are left to `check`, as they would have to be read whole."""
    bases = [whole(source, np.arange(0))[0] for source in splits.values()]
    in_memory = all(isinstance(b, Arrays) and isinstance(b.images, np.ndarray) for b in bases)
    if ranks.leads and (in_memory or all(isinstance(base, Files) for base in bases)):
        Audit(splits, copy_groups(list(splits.values()))).warn()


def open_to_score(learner: Learner, location: PathLike) -> Dataset:
    """Opens data with the model's numbers for its classes, and never guesses those."""
    open_data, classes = partial(learner.open_data, location), learner.task.classes
    try:
        dataset = open_data(learner.model.names)
    except Error as error:  # other data is scored whole, and need not have the training's groups
        if "valid_group" not in str(error) or location_of(location) == learner.state.data:
            raise
        open_data = partial(open_data, valid_group=None)
        dataset = open_data(learner.model.names)
    if not (names := dataset.names) or not account_of(dataset).has_sorted_names:
        return dataset
    first, fix = learner.recipe.data.first_label, "list the model's classes with --names"
    if are_numbers(names) and all(0 <= int(name) - first < classes for name in names):
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # given already
            return open_data([str(n + first) for n in range(classes)])
    if len(names) < classes:
        raise Error(
            f"{printable(location)}: it names {len(names):,} of the model's {classes:,} classes, "
            f"and nothing tells which number '{printable(names[0])}' has; {fix}"
        )
    warn(
        f"{printable(location)}: the model has no names, so '{printable(names[0])}' is taken as "
        f"its class 0 and so on in sorted order; to be sure, {fix}"
    )
    return dataset
