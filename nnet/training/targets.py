"""Makes sure that a run's targets mean what the network will take them to mean."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import DamagedImage, Error, Report, located, printable, warn
from nnet.data import Dataset, Loader
from nnet.data.augment import Augment
from nnet.data.sources import Arrays, Source, labels_of, whole
from nnet.data.sources.tables import NUMBER
from nnet.layers import Cost, Crop, Softmax
from nnet.network import Network
from nnet.tasks import ends_in_cost
from nnet.tasks.regress import Regress

TYPED_LABELS = ("CSV", "list")  # the layouts in which a label is a piece of text
SURE_SEPARATORS, LIKELY_SEPARATORS = r"[|;,]", r"[|;,+&/\s]"
TRIED_IMAGES = 2


def notice_regression(network: Network, source: Source) -> None:
    """A [cost] serves classes and numbers alike, so the targets tell, unless the cfg does."""
    net = network._cfg.net
    if not ends_in_cost(network._graph) or "regress" in net.entries:
        return
    labels = labels_of(source)
    target = np.asarray(source[0][1] if labels is None else labels[0])
    names_classes = "metric" in net.entries and net.entries["metric"].value != "loss"
    if (target.ndim or target.dtype.kind == "f") and not names_classes:
        network._set_keys({"regress": "1"}, "the data's targets")


def check_class_names(network: Network, dataset: Dataset, report: Report) -> None:
    """Any text can be a class's name, and so a measurement or a list of labels would become one."""
    names, place = dataset.names or [], printable(dataset.location or "the data")
    stays_regression = not network._fits_classes or "regress" in network._cfg.net.entries
    if isinstance(network._task, Regress) and stays_regression:
        _check_for_regression(names, place, report)
    elif dataset.layout in TYPED_LABELS and not network._names_are_given:
        if len(names) > 2 and all(map(NUMBER.fullmatch, names)):
            warn(
                f"{place}: labels such as {printable(names[-1])} look like measurements, but each "
                f"of the {len(names):,} is learnt as a class, in no order"
            )
        else:
            _check_one_label_each(names, place, report)


def _check_for_regression(names: Sequence[str], place: str, report: Report) -> None:
    misread = [
        (name, rank)
        for rank, name in enumerate(names)
        if NUMBER.fullmatch(name) and float(name.replace(",", ".")) != rank
    ]
    if misread:
        report(
            f"{place}: its labels are read as names of classes, so this network would learn "
            f"{printable(misread[0][0])} as {misread[0][1]}; files can give it whole numbers only, "
            "in a table or a list. For other numbers, pass (images, values) to nnet.train"
        )
    elif len(names) > 2 and not all(map(NUMBER.fullmatch, names)):
        shown = ", ".join(f"'{printable(name)}' as {rank}" for rank, name in enumerate(names[:3]))
        warn(f"{place}: this network predicts a number, and takes {shown}")


def _check_one_label_each(names: Sequence[str], place: str, report: Report) -> None:
    def parts(name: str, separators: str) -> set[str]:
        return {part.strip(" '\"[]()") for part in re.split(separators, name)} - {""}

    def is_list(name: str, separators: str) -> bool:
        return len(own := parts(name, separators)) > 1 and own <= single

    single = {own.pop() for name in names if len(own := parts(name, SURE_SEPARATORS)) == 1}
    if listed := next((name for name in names if is_list(name, SURE_SEPARATORS)), None):
        report(
            f"{place}: '{printable(listed)}' joins labels that also stand alone, and a classifier "
            "learns one for each image; keep one or, if it is a class of its own, list all classes "
            "in a file for --names"
        )
    elif listed := next(
        (name for name in names if is_list(name, LIKELY_SEPARATORS) or set(name) & set("|;")), None
    ):
        warn(
            f"{place}: '{printable(listed)}' looks like several labels, but is learnt as one class"
        )


def warn_of_sparse_classes(source: Source, classes: int) -> None:
    """For classes that are counted from the largest label."""
    labels = labels_of(source)
    if labels is not None and 2 * (used := len(np.unique(labels))) < classes:
        warn(
            f"the labels reach {classes - 1:,}, but only {used:,} of those classes have images; "
            "if they are measurements, a network of one output and [cost] can learn them"
        )


def check_targets(network: Network, loader: Loader) -> Shape | None:
    """Tries a few, so that those of the wrong kind are refused before the run begins. Returns the
    shape of one as the heads take it, unless those images are damaged."""
    if isinstance(task := network._task, Regress) and np.prod(task.layout[:-1]) > 1:
        _check_maps_stay_in_place(network, loader)
    _check_rows_of_flags(network, loader.source)
    options = {"sampler": "sequential", "weights": None, "shard": (0, 1), "damaged": "stop"}
    few = loader._with(batch=TRIED_IMAGES, workers=0, **options)
    few._cache = loader._cache
    with suppress(DamagedImage):  # which the run meets in its turn, and may skip
        batch = next(iter(few))
        with located("the training targets"):
            return network._task.encode(batch.targets, len(batch.images)).shape[1:]
    return None


def _check_maps_stay_in_place(network: Network, loader: Loader) -> None:
    if isinstance(augment := loader._augment, Augment) and augment.moving_keys:
        raise augment.cannot_move("targets, which are maps")
    for node in network._graph.nodes:
        if isinstance(node.layer, Crop) and (
            node.layer.flip or node.shape != network._graph.shape(node.inputs[0])
        ):
            raise Error(
                f"layer {node.name} would move the images at random, but not their targets, which "
                "are maps; remove it"
            )


def _check_rows_of_flags(network: Network, source: Source) -> None:
    head, base = network._graph.nodes[-1].layer, whole(source, np.arange(0))[0]
    if not isinstance(base, Arrays) or (rows := base.labels).ndim != 2 or rows.shape[1] == 1:
        return
    if isinstance(network._task, Regress) and isinstance(head, Cost):
        if rows.dtype.kind == "u" and rows.max() == 1:
            raise Error(
                f"{rows.dtype} targets are scaled like pixels, but these are rows of 0 and 1; "
                "convert them to floats"
            )
    elif isinstance(head, Softmax) and head.groups == 1:
        rows = rows[:1000]
        if np.isin(rows, (0, 1)).all() and rows.sum(1).max() > 1:
            warn(
                "some targets name several classes, but a softmax picks one, and validation counts "
                "only the first; to learn each by itself, end with logistic outputs and [cost]"
            )
