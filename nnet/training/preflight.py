"""Finds every fault that a run would meet, and estimates what the run would cost."""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from timeit import timeit

import numpy as np
import psutil

from nnet._support.errors import Error, Fault, fault_of, warn
from nnet._support.files import PathLike, read_text
from nnet._support.limits import available_memory
from nnet._support.parsers import path_text
from nnet._support.ranks import ALONE
from nnet.data import Dataset, Loader, open_data
from nnet.data.assembly import DECODED_AT_ONCE
from nnet.data.dataset import data_beside, splits_of
from nnet.data.iterator import batches_ahead
from nnet.data.loader import changed_loader
from nnet.data.samplers import Cycle
from nnet.data.survey import Survey, survey
from nnet.formats.cfg.data_keys import read_preprocess
from nnet.formats.cfg.recipe import read_recipe
from nnet.formats.cfg.sections import UNKNOWN_SECTION, build_graph
from nnet.formats.cfg.text import NO_NET_SECTION, parse_cfg
from nnet.formats.checkpoint import is_checkpoint
from nnet.formats.hub import is_published
from nnet.learner.learner import Learner
from nnet.learner.loading import find_cfg
from nnet.learner.predicting import predict
from nnet.report.profile import random_batch
from nnet.tasks import check_task_keys, choose_task, with_stated_head
from nnet.training.checks import check_run
from nnet.training.inputs import open_for_training
from nnet.training.loaders import check_targets, training_loader, vary_size
from nnet.training.trainer import intervals
from nnet.training.validation import check_source

TIMED_SECONDS = 0.5  # for each part of the estimate


@dataclass
class Preflight:
    """Collects a run's faults. A stage that depends on one that failed is left out."""

    faults: list[Fault] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.note(fault_of(error))

    def note(self, fault: Fault) -> None:
        self.faults.append(fault)

    def mend_cfg(self, model: PathLike, data: str | None) -> str | None:
        """Finds a cfg's faults one by one, by taking out each faulty line. Returns the data to
        check: that given, or else the cfg's."""
        if is_published(model):
            return data
        path = find_cfg(model)
        if is_checkpoint(model) or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            return data
        lines, named, has_graph = read_text(path).split("\n"), "", True
        while True:
            try:
                settings = parse_cfg("\n".join(lines), str(path), path)
                named = settings.net.get("data", path_text, "")
                read_recipe(settings)
                preprocess = read_preprocess(settings, (1, 1))  # its size is not needed
                if has_graph:
                    choose_task(
                        with_stated_head(build_graph(settings, 0), settings), preprocess, settings
                    )
                else:
                    check_task_keys(settings)
                break
            except Error as error:
                self.note(fault := fault_of(error))
                if not _take_out(lines, fault):
                    if not has_graph:
                        break
                    has_graph = False
        return data or (named and str(data_beside(named, path)))

    def open(self, learner: Learner | None, data: PathLike) -> Dataset | None:
        with self.noting():
            if learner is None:
                return open_data(data, _report=self.note)
            dataset = open_for_training(learner, data, self.note)
            for source in splits_of(dataset).values():
                check_source(learner, source, self.note)
            return dataset
        return None

    def read(self, learner: Learner | None, dataset: Dataset, threads: int) -> Survey:
        fit, zoom, found = None, 1.0, Survey()
        with self.noting():
            if learner:
                fit = learner.model.preprocess
                zoom = learner.recipe.data.augment.detail(fit.width)
        for source in splits_of(dataset).values():
            found.add(survey(source, fit, zoom, threads))
        self.faults += found.faults
        return found


def _take_out(lines: list[str], fault: Fault) -> bool:
    """Drops a faulty key, or makes an unknown section one that does nothing. Tells if it could."""
    if not fault.place or not fault.place.line or fault.kind == NO_NET_SECTION:
        return False
    line = lines[index := fault.place.line - 1].strip()
    is_section = line.startswith("[")
    lines[index] = "[dropout]" if is_section else ""
    return fault.kind == UNKNOWN_SECTION if is_section else bool(line)


def warn_of_pixels(found: Survey, pixel_range: float | None, channels: int) -> None:
    for dtype, (low, high) in found.extremes.items():
        if dtype.kind == "f" and (low < 0 or high > 1):
            warn(f"float pixels are taken as 0 to 1, but these run from {low:g} to {high:g}")
        elif dtype.kind in "iu":
            fitting = 2 ** max(8, -(-int(high).bit_length() // 2) * 2) - 1
            if high > (pixel_range or np.inf):
                warn(
                    f"{dtype} pixels reach {high:.0f}, past pixel_range; set pixel_range={fitting}"
                )
            elif not pixel_range and (fitting < np.iinfo(dtype).max or dtype.kind == "i"):
                warn(f"{dtype} pixels reach only {high:.0f}; set pixel_range={fitting}")
    if pixel_range and pixel_range > 255 and np.dtype(np.uint8) in found.extremes:
        warn(f"some images have 8 bits, and pixel_range={pixel_range:g} would make them dark")
    if found.transparent and channels != 4:
        warn(f"{found.transparent:,} images are partly transparent; only channels=4 keeps alpha")


@dataclass(frozen=True)
class Estimate:
    steps: int  # 0 if the run's length is not known
    step_seconds: float | None  # None if the run would not fit in memory
    seconds: float
    memory: Mapping[str, int]  # bytes, by their use
    machine_bytes: int
    gpu_memory: Mapping[str, int]


def estimate(learner: Learner, dataset: Dataset | None, decoded_bytes: int | None) -> Estimate:
    """The time and memory of a run. `decoded_bytes` is None if some images cannot be loaded."""
    learner.check_trainable()
    loader = training_loader(learner, dataset) if dataset else None
    epoch = len(loader.source) if loader else 0
    if loader and isinstance(loader.sampler, Cycle):
        epoch = loader.sampler.epoch
    learner.set_epoch(epoch)
    recipe, runner, steps = learner.recipe, learner.model.runner, learner.state.length
    if dataset:
        check_run(learner, dataset, ALONE)
    passes = min(recipe.subdivisions, recipe.batch)
    images, valid = -(-recipe.batch // passes), len(dataset.valid or ()) if dataset else 0
    predicted = min(valid, learner.model.predicted_at_once)
    largest = learner.model.input_shape
    if loader:
        vary_size(learner, loader)
        largest = (*loader.pacing.size_at(0), largest[-1]) if loader.pacing.size_at else largest
    if loader and decoded_bytes is not None:
        check_targets(learner, loader)
    batch_bytes, budget = 4 * recipe.batch * math.prod(largest), recipe.data.cache_mb * 2**20
    cached = min(decoded_bytes or 0, budget) * ((decoded_bytes or 0) <= 2 * budget)
    x, labels = random_batch(learner, 1)
    shapes = (images, *largest), learner.task.targets.encode(labels, 1).shape[1:]
    computing = {
        "gradients and optimizer": runner.training_bytes(learner.state.optimizer),
        "activations": learner.compiled_step(*shapes, 1).nbytes,
        "moving average": 2 * runner.weights.values.nbytes * bool(recipe.ema_alpha),
        "validation": runner.prediction(predicted).program.nbytes if predicted else 0,
    }
    if recipe.only_solves:
        computing = {"validation": computing["validation"]}
    resident = psutil.Process().memory_info().rss
    memory = {
        "Python, weights and data": resident,
        "batches": batch_bytes * (2 + batches_ahead(batch_bytes, loader.workers if loader else 0)),
        "cache": int(cached),
        "decoding": _decoding_bytes(loader, dataset, decoded_bytes or 0),
        "scoring": _scoring_bytes(learner, valid, loader.workers if loader else 0),
    }
    if runner.backend.device == "cpu":
        memory, computing = memory | computing, {}
    else:  # planning has allocated it, or else refused
        computing["weights"] = runner.weights.values.nbytes
    machine = resident + available_memory(is_mapped=True)
    if sum(memory.values()) > machine:
        return Estimate(steps, None, math.inf, memory, machine, computing)

    if recipe.only_solves:  # its one step passes every image through the backbone
        learner.model.set_precisions(recipe.precision, recipe.precision)
        sample, _ = random_batch(learner, learner.model.predicted_at_once)
        each = _typical(lambda: predict(learner, sample)) / len(sample)
        return Estimate(steps, each * epoch, each * (epoch + valid), memory, machine, computing)
    x, labels = random_batch(learner, images)
    targets = learner.task.targets.encode(labels, images)
    count, optimizer = itertools.count(), learner.state.optimizer
    step = passes * _typical(lambda: runner.start_step(x, targets, optimizer, 1, next(count), 0)())
    if loader and decoded_bytes is not None and cached < decoded_bytes:
        step += _loading_seconds(loader) / runner.backend.threads
    seconds = steps * step
    if predicted and steps:
        sample, _ = random_batch(learner, predicted)
        validations = math.ceil(steps / intervals(recipe, steps, epoch)[0])
        seconds += validations * valid / predicted * _typical(lambda: predict(learner, sample))
    return Estimate(steps, step, seconds, memory, machine, computing)


def _scoring_bytes(learner: Learner, images: int, workers: int) -> int:
    """A validation's batches, a batch's outputs as they are copied and joined, and the scores."""
    graph, at_once = learner.model.graph, min(images, learner.model.predicted_at_once)
    batch_bytes = 4 * at_once * math.prod(learner.model.input_shape)
    outputs = sum(math.prod(graph.shape(number)) for number in graph.outputs)
    batches = batch_bytes * (2 + batches_ahead(batch_bytes, workers))
    return (
        batches
        + 2 * 4 * at_once * outputs
        + learner.task.scoring_bytes(images, outputs) * bool(images)
    )


def _decoding_bytes(loader: Loader | None, dataset: Dataset | None, decoded_bytes: int) -> int:
    """The memory for decoding. Each worker holds a few images, and the decoder's copies of one."""
    if not loader or not dataset:
        return 0
    each = decoded_bytes // sum(map(len, splits_of(dataset).values()))
    return max(1, loader.workers) * (min(DECODED_AT_ONCE, loader.batch * each) + 4 * each)


def _typical(function: Callable[[], object]) -> float:
    function()
    times, deadline = [timeit(function, number=1)], time.perf_counter() + TIMED_SECONDS
    while time.perf_counter() < deadline:
        times.append(timeit(function, number=1))
    return float(np.median(times))


def _loading_seconds(loader: Loader) -> float:
    """The time that one thread takes to load a batch."""
    batch = min(loader.batch, 16)
    with changed_loader(loader, batch=batch, workers=0) as alone:
        return _typical(iter(alone).__next__) * loader.batch / batch
