"""Fits a learner to its training data: its task, its head, its input and, if pretrained, its
recipe."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import DamagedImage, Error, Fault, Place, located, printable, warn
from nnet._support.parsers import one_of
from nnet.data import Dataset
from nnet.data.dataset import account_of
from nnet.data.sources import Encoded, Source, whole
from nnet.data.sources.boxes import boxes_of
from nnet.data.sources.masked import masked_of
from nnet.data.sources.reading import EVIDENT_KINDS
from nnet.data.targets.rows import all_rows
from nnet.formats.cfg.learning import backbone_length, frozen_until, own_rates
from nnet.formats.cfg.overrides import apply_overrides, as_texts
from nnet.formats.cfg.recipe import read_recipe
from nnet.formats.cfg.sections import build_graph
from nnet.ir.parameter import Parameter
from nnet.layers import BatchNorm, Cost
from nnet.learner.classes import fit_classes
from nnet.learner.learner import Learner, Pretrained
from nnet.learner.pretrained import settings_for, stated_side, with_new_head
from nnet.learner.resizing import with_size
from nnet.recipes import fine_tuning
from nnet.recipes.fine_tuning import FineTuning
from nnet.tasks import task_that_reads
from nnet.tasks.base import TASKS, Task
from nnet.vision.images import as_image, size_of
from nnet.vision.preprocess import Resize

MEASURED_IMAGES = 200


def kinds_to_read(learner: Learner) -> Collection[str]:
    """The kinds of target that its training data may have. The first is the usual one."""
    graph, keys = learner.model.graph, learner.settings.net.entries
    if learner.pretrained:
        task = TASKS.get(learner.pretrained.overrides.get("task", ""))
        return (task.reads,) if task else EVIDENT_KINDS
    if isinstance(graph.last_output.layer, Cost) and not keys.keys() & {"task", "regress"}:
        return "classes", "labels" if graph.classes == graph.last_output.shape[-1] else "masks"
    return (learner.recipe.data.targets,)


def adapt(learner: Learner, dataset: Dataset) -> None:
    if learner.pretrained:
        _adapt_pretrained(learner, learner.pretrained, dataset)
        return
    if (kind := account_of(dataset).targets) in ("labels", "masks") and kind != learner.task.reads:
        if kind not in kinds_to_read(learner):
            raise Error(f"the data has {kind}; set task={task_that_reads(kind).name}")
        learner.take_keys({"task": task_that_reads(kind).name})
    learner.choose_task(dataset.train)
    fits_classes = learner.fits_classes or learner.follows_data
    if learner.follows_data:
        _fit_input(learner, dataset.train)
    if fits_classes:
        fit_classes(learner, dataset.names or learner.task.outputs_for(dataset, learner.settings))
    faults: list[Fault] = []  # a misfit is reported by the run's own checks
    if keys := learner.task.keys_from(dataset, learner.settings):
        learner.task.targets.check_source(dataset.train, "", faults.append)
        learner.take_keys({} if faults else keys)


def image_sizes(source: Source) -> Array:
    """The heights and widths of an even sample."""
    count = min(len(source), MEASURED_IMAGES)
    base, picks = whole(source, np.linspace(0, len(source) - 1, count).astype(np.intp))
    sizes = []
    for pick in picks.tolist():
        with suppress(DamagedImage):  # which the run meets in its turn
            sizes.append(size_of(base.read(pick) if isinstance(base, Encoded) else base[pick][0]))
    return np.array(sizes or [(1, 1)], float)


def _fit_input(learner: Learner, source: Source) -> None:
    """For fit_data=1: the same area in the images' proportions, and their channels."""
    model, net = learner.model, learner.settings.net
    size: Shape = model.input_shape[:2]
    if not (net.is_overridden("height") or net.is_overridden("width")):
        sizes = image_sizes(source)
        area = min(size[0] * size[1], np.median(sizes.prod(1)))
        size = fine_tuning.in_proportion(sizes, area, model.graph.coarsest_stride)
    graph = model.graph.resized(*size)
    settings = with_size(learner.settings, graph).with_keys({"fit_data": None})
    if learner.has_cfg and not (model.has_learned or net.is_overridden("channels")):
        with suppress(DamagedImage):
            pixels = as_image(source[0][0])
            is_opaque = pixels.shape[2] == 4 and pixels[..., 3].min() == pixels[..., 3].max()
            settings = settings.with_keys({"channels": str(pixels.shape[2] - is_opaque)})
            graph = build_graph(settings, graph.seed)
    learner.become(graph, settings)
    learner.chosen = {key: settings.keys()[key] for key in ("height", "width", "channels")}


def _evident_kind(dataset: Dataset) -> str:
    """That of files as they were read, or else of a user's targets as they look."""
    source = dataset.train
    if dataset.location or boxes_of(source) or masked_of(source):
        return (
            "boxes"
            if boxes_of(source)
            else "masks"
            if masked_of(source)
            else account_of(dataset).targets
        )
    target = np.asarray(source[0][1])
    if target.shape[1:] == (5,) or not target.size:
        return "boxes"
    if target.ndim > 1 or (not target.ndim and target.dtype.kind in "iu"):
        return "masks" if target.ndim else "classes"
    if target.ndim and np.isin(rows := all_rows(source), (0, 1)).all():
        return "labels" if rows.sum(1).max() > 1 else "classes"
    raise Error("these targets could be classes or measurements; set task=classify or task=regress")


def _adapt_pretrained(learner: Learner, pretrained: Pretrained, dataset: Dataset) -> None:
    old, source, given = learner.model, dataset.train, pretrained.overrides
    task = _task_for(given, dataset)
    names = dataset.names or (old.names if old.names_are_given else None)
    classes = len(names) if names else task.outputs_for(dataset, learner.settings)
    plan, sizes = task.fine_tuning_for(classes), image_sizes(source)
    usual = plan.input_size(sizes, pretrained.input_shape, old.graph.coarsest_stride)
    height, width = _input_size(learner, usual, sizes)
    resize = given.get("resize") or (
        "letterbox" if given.get("letter_box") == "1" else plan.resize(sizes)
    )
    fit = replace(
        old.preprocess, height=height, width=width, resize=cast(Resize, resize), crop_fraction=1
    )
    head = partial(task.new_head, classes=classes, source=source, fit=fit)
    draft, marks = with_new_head(old, (height, width), head)

    chosen = {"resize": resize, "precision": "mixed"} | _steps(learner, plan, len(source))
    learned = {k: v for k, v in task.keys_from(dataset, learner.settings).items() if v}
    keys = pretrained.preprocessing | chosen | learned | {"task": task.name}
    settings = settings_for(draft, learner.settings.name, keys, marks)
    apply_overrides(settings, given)
    if not ((recipe := read_recipe(settings)).only_solves or recipe.valid_every or recipe.patience):
        counts = recipe.length(len(source)), recipe.batch, len(source), len(dataset.valid or ())
        settings.store("valid_every", str(max(1, fine_tuning.steps_between_validations(*counts))))
    if learner.state.step:
        warn(
            "nnet.train gives a published model a new head, in place of the one that has had steps"
        )

    by_hand = _changed_by_hand(learner)
    learner.pretrained, learner.fits_classes = None, False
    learner.become(draft.graph(draft.layers, settings, old.graph.seed), settings)
    settings.report_unread()
    learner.task.start_head()
    learner.model.names = names
    for name, parameter in learner.model.graph.parameters().items():
        for attribute, value in by_hand.get(name, {}).items():
            setattr(parameter, attribute, value)
    in_effect = ("resize", "precision", "solve_head") if recipe.only_solves else chosen
    stored = settings.keys()
    shown = {k: chosen[k] for k in in_effect if k in chosen and (k in stored or "." in k)}
    learner.chosen = {
        k: v
        for k, v in as_texts({"height": height, "width": width} | shown).items()
        if k not in given
    }


def _task_for(overrides: Mapping[str, str], dataset: Dataset) -> type[Task]:
    task = TASKS.get(overrides.get("task", "")) or task_that_reads(_evident_kind(dataset))
    if task.fine_tuning is None:
        able = ", ".join(name for name, kind in TASKS.items() if kind.fine_tuning)
        raise Error(
            Fault(Place("--task"), f"a backbone has no head for {task.name}", f"use {able}")
        )
    return task


def _changed_by_hand(learner: Learner) -> dict[str, dict[str, object]]:
    """For each parameter of the backbone, what `freeze` and `set_rate` have changed since
    loading."""
    graph, settings = learner.model.graph, learner.settings
    held, rates, backbone = (
        frozen_until(settings, graph),
        own_rates(settings, graph),
        set(_backbone(learner)),
    )
    changes = {}
    for name, parameter in graph.parameters().items():
        loaded = {"frozen": parameter in held, "rate": rates.get(parameter, 1)}
        now: dict[str, object] = {key: getattr(parameter, key) for key in loaded}
        changes[name] = {k: v for k, v in now.items() if v != loaded[k] and parameter in backbone}
    return changes


def _backbone(learner: Learner) -> list[Parameter]:
    graph = learner.model.graph
    length = backbone_length(graph, learner.settings)
    return graph.parameters_in(n for n, node in enumerate(graph.nodes) if node.section < length)


def _input_size(learner: Learner, usual: tuple[int, int], sizes: Array) -> tuple[int, int]:
    """A side that the user has set stands, and the other follows it."""
    assert learner.pretrained is not None
    height, width = (stated_side(learner.pretrained.overrides, key) for key in ("height", "width"))
    unit, aspect = learner.model.graph.coarsest_stride, fine_tuning.usual_aspect(sizes)
    if height:
        return height, width or fine_tuning.multiple_of(unit, height * aspect)
    return (fine_tuning.multiple_of(unit, width / aspect), width) if width else usual


def _steps(learner: Learner, plan: FineTuning, images: int) -> dict[str, object]:
    """The keys that say how it learns."""
    assert learner.pretrained is not None
    graph = learner.model.graph
    has_batch_norm = any(isinstance(node.layer, BatchNorm) for node in graph.nodes)
    keys = plan.steps(images, learner.pretrained.learning_rate, has_batch_norm)
    stated = learner.pretrained.overrides.get("solve_head")
    is_frozen = all(parameter.frozen for parameter in _backbone(learner))
    if plan.solves_head and (stated == "only" or (is_frozen and not stated)):
        keys.pop("label_smooth_eps", None)  # the others serve a run that thaws it later
        keys["solve_head"] = "only"
    return keys


def state_task(learner: Learner, task: str) -> None:
    """As task= would have, for a network that is made already."""
    with located(f"task={printable(task)}"):
        one_of(TASKS)(task)
    if pretrained := learner.pretrained:
        learner.pretrained = pretrained._replace(overrides=pretrained.overrides | {"task": task})
    else:
        learner.take_keys({"task": task})
