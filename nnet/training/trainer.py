"""The training loop."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nnet.backends.base import Loss
from nnet.data import Batch
from nnet.data.sources import Subset, describe
from nnet.errors import Error, Interrupted, TrainingError, located, printable, warn
from nnet.files import PathLike, write_text
from nnet.formats.cfg.recipe import Recipe
from nnet.formats.checkpoint import copy_parameters, read_checkpoint
from nnet.layers import Standardize
from nnet.loading import load, stored_cfg
from nnet.network import Network
from nnet.training.inputs import Data, Inputs
from nnet.training.run_folder import RunFolder
from nnet.training.signals import deferred_signals

MOST_VALIDATIONS = 100  # in a run, by default
LONGEST_UNSAVED = 1000  # steps, by default
# A resumed run may change these keys, since they do not touch its weights, or they name files
# that are compared by their content.
FREE_KEYS = (
    "checkpoint_every", "keep_checkpoints", "valid_every", "damaged", "max_damaged", "cache_mb",
    "workers", "data", "sampler", "sample_weights",
)  # fmt: skip


@dataclass(frozen=True)
class Progress:
    """The event after each step."""

    step: int
    loss: float
    learning_rate: float
    seconds: float
    metrics: dict[str, Any] | None  # after a validation
    waiting: float  # the share of the steps' time so far that was spent waiting for data

    def record(self) -> dict[str, Any]:
        record = {k: v for k, v in vars(self).items() if k not in ("metrics", "waiting")}
        metrics = self.metrics or {}
        return record | {"valid_loss" if k == "loss" else k: v for k, v in metrics.items()}


class _Update(NamedTuple):
    step: int
    loss: float
    rate: float
    waiting: float


def intervals(recipe: Recipe, length: int, epoch: int) -> tuple[int, int]:
    """The steps between validations, and between checkpoints. An epoch has so many images."""
    default = max(math.ceil(epoch / recipe.batch), length // MOST_VALIDATIONS)
    valid_every = recipe.valid_every or default
    return valid_every, recipe.checkpoint_every or min(valid_every, LONGEST_UNSAVED)


class Trainer:
    """One run. Making it checks everything that can be checked before the first step."""

    def __init__(
        self, network: Network, data: Data | None, out: PathLike | None, resume: bool = False
    ) -> None:
        self.network = network
        self._unlogged: list[dict[str, Any]] = []
        if resume and out is None and network._file.name == "last.safetensors":
            out = network._file.parent
        with ExitStack() as undo:  # a run that is refused leaves the network's own state alone
            undo.callback(setattr, network, "_record", replace(network._record))
            self._prepare(data)
            self.folder = RunFolder(out, network._file.stem, resume)
            undo.callback(self.folder.close)
            if resume and self.folder.last.exists():
                self._resume()
            else:
                network._restart()
            undo.pop_all()

    def _prepare(self, data: Data | None) -> None:
        network = self.network
        network._check_trainable()
        self.inputs = Inputs(network, data)
        self.dataset, self.loader = self.inputs.dataset, self.inputs.loader
        network._fit_length(self.inputs.epoch)
        self.recipe, self.length = network._recipe, network._record.length
        if not self.length:
            raise Error(
                f"{network._cfg.net.place}: [net] needs a length; add max_batches= or epochs="
            )
        self.valid_every, self.save_every = intervals(self.recipe, self.length, self.inputs.epoch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.inputs.close()
        self.folder.close()
        self.network._executor.backend.synchronize()

    def steps(self) -> Generator[Progress, None, None]:
        """Trains to the end. Raises Interrupted after a signal, once the run is saved."""
        network = self.network
        if network.step >= self.length:
            return
        started = time.perf_counter() - self.folder.rewind_metrics(network.step)
        self._list_held_out()
        self.loader.skipped = dict.fromkeys(network._record.skipped, "")
        with (
            closing(self.loader._from_step(network.step)) as batches,
            deferred_signals() as signals,
        ):
            for done, stopping in self._updates(batches, signals):
                step, finished = done.step, done.step == self.length
                metrics = self._validate() if finished or step % self.valid_every == 0 else None
                seconds = round(time.perf_counter() - started, 3)
                progress = Progress(step, done.loss, done.rate, seconds, metrics, done.waiting)
                self._unlogged.append(progress.record())
                if finished or stopping or step % self.save_every == 0:
                    self._save(final=finished or stopping)
                elif metrics or len(self._unlogged) >= 20:
                    self._flush()
                yield progress
                if stopping:
                    raise Interrupted(
                        f"stopped after step {step} and saved {printable(self.folder.last)}; "
                        "repeat the command with --resume to go on",
                        signals[0],
                    )

    def _updates(
        self, batches: Iterator[Batch], signals: list[int]
    ) -> Iterator[tuple[_Update, bool]]:
        """Each finished step, and whether a signal stops the run after it.

        A GPU is given its next step before the last one's loss is read, except where the weights
        are wanted: then they are those of the step that is yielded.
        """
        network, waited, worked = self.network, 0.0, 0.0
        running: deque[tuple[int, float, Batch, Loss]] = deque()

        def finish_oldest() -> _Update:
            nonlocal worked
            step, rate, batch, read = running.popleft()
            asked, loss = time.perf_counter(), read()
            worked += time.perf_counter() - asked
            if not math.isfinite(loss):
                for *_, later in running:  # chained to this one, so they are taken back too
                    later()
                raise self._diverged(f"the loss is {loss} at step {step}", batch)
            return _Update(step, loss, rate, waited / worked)

        while network.step < self.length:
            asked = time.perf_counter()
            try:
                batch = self._next(batches)
            except Exception:  # such as a damaged image; once it is mended, the run can resume
                while running:
                    yield finish_oldest(), False
                if network.step:
                    self._save(final=False)
                raise
            waited += time.perf_counter() - asked
            rate = network._next_rate()
            read = network._start_step(batch.images, batch.targets, chained=bool(running))
            running.append((step := network.step, rate, batch, read))
            worked += time.perf_counter() - asked
            stopping = bool(signals) and step < self.length
            is_due = step == self.length or not (step % self.valid_every and step % self.save_every)
            while len(running) > (0 if stopping or is_due else network._executor.backend.lookahead):
                yield finish_oldest(), stopping and not running

    def _next(self, batches: Iterator[Batch]) -> Batch:
        batch = next(batches)
        if len(self.loader.skipped) > len(self.network._record.skipped):
            self.network._record.skipped = sorted(self.loader.skipped)
        return batch

    def _list_held_out(self) -> None:
        valid = self.dataset.valid
        if self.dataset.held_from and isinstance(valid, Subset):
            files = getattr(valid.source, "files", None)
            names = (files[index] if files else str(index) for index in valid.indices)
            write_text(self.folder.held_out, "".join(f"{name}\n" for name in names))

    def _resume(self) -> None:
        network, path = self.network, self.folder.last
        checkpoint = read_checkpoint(path)
        checkpoint.record.fingerprints = (
            checkpoint.record.fingerprints or network._record.fingerprints
        )
        with located(printable(path)):
            saved = _identity(stored_cfg(checkpoint, path).sections, checkpoint.record)
            now = _identity(network._cfg.sections, network._record)
            for key in saved | now:
                if saved.get(key) != now.get(key):
                    was, is_ = (printable(str(side.get(key, "unset"))) for side in (saved, now))
                    raise Error(
                        f"that run had {printable(key)} {was}, and this one has {is_}; repeat its "
                        "settings, or start a new run from it with --weights and another --out"
                    )
            copy_parameters(checkpoint.graph, network._graph)
            checkpoint.record = replace(checkpoint.record, data=self.dataset.location)
            network._restore(checkpoint)

    def _validate(self) -> dict[str, Any] | None:
        if not self.inputs.validation:
            return None
        (metrics,) = self.inputs.validation()
        record, value = self.network._record, metrics[self.recipe.metric]
        sign = -1 if self.recipe.metric == "loss" else 1
        if math.isfinite(metrics["loss"]) and (
            record.best is None or sign * (value - record.best) > 0
        ):
            record.best = value
            self.network.save(self.folder.best)
        return metrics

    def _flush(self) -> None:
        self.folder.log(self._unlogged)
        self._unlogged.clear()

    def _save(self, final: bool) -> None:
        """The last checkpoint goes last: a run that it calls finished has all its files."""
        network, folder = self.network, self.folder
        if not network._executor.buffers.are_finite():
            raise self._diverged(f"the weights are not finite after step {network.step}")
        self._flush()
        if final:
            self._export()
        if not self.dataset.valid:
            network.save(folder.best)
        if self.recipe.keep_checkpoints:
            network.save(folder.numbered(network.step))
            folder.keep_newest(self.recipe.keep_checkpoints)
        network.save(folder.last)

    def _export(self) -> None:
        network, folder = self.network, self.folder.path
        names = network.names or []
        names = [*names, *map(str, range(len(names), network._classes))]
        write_text(folder / "final.names", "".join(f"{printable(name)}\n" for name in names))
        network.save(folder / "final.cfg")
        layers = [node.layer for node in network._graph.nodes]
        custom = [layer for layer in layers if not type(layer).__module__.startswith("nnet.")]
        if not any(any(layer._named_parameters()) for layer in custom):
            network.save(folder / "final.weights")
        if custom:
            warn(f"Darknet has no [{custom[0].kind}] layer, so use last.safetensors, not final.*")
        elif isinstance(layers[0], Standardize):
            warn("Darknet does not normalise its input, so final.* give these results in nnet only")

    def _diverged(self, what: str, batch: Batch | None = None) -> TrainingError:
        self._flush()
        if batch is not None:
            sample = batch.images[: self.network._predicted_at_once]
            outputs = self.network._executor.inspect(sample, None)
            nodes = zip(self.network._graph.nodes, outputs, strict=True)
            first = next((node for node, (y, _) in nodes if not np.isfinite(y).all()), None)
            what += f", first in layer {first.name}" if first else ""
            bad = batch.indices[~np.isfinite(batch.images).all((1, 2, 3))]
            items = "; ".join(describe(self.loader.source, i) for i in [*bad, *batch.indices][:3])
            what += f" (the batch {'has NaN pixels in' if len(bad) else 'starts with'} {items})"
        last = self.folder.last
        kept = (
            f"{printable(last)} holds the last good state" if last.exists() else "nothing was saved"
        )
        return TrainingError(f"{what}; {kept}. Try a lower learning_rate, burn_in= or clip_norm=")


def _identity(sections: list[Any], record: Any) -> dict[str, object]:
    """What must be equal for one run to continue another."""
    identity: dict[str, object] = {
        "seed": record.seed,
        "training images": record.images,
        "class names": record.names,
    }
    for number, section in enumerate(sections, -1):
        prefix = f"{number}." if number >= 0 else ""
        identity[f"layer {number}"] = section.kind
        for key, entry in section.entries.items():
            if prefix + key not in FREE_KEYS:
                identity[prefix + key] = entry.value
    return identity | {f"a fingerprint of the {k}": v for k, v in record.fingerprints.items()}


def train(
    model: PathLike | Network,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    weights: PathLike | None = None,
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
) -> Network:
    """Trains a cfg or a network as the train command does, and returns the network.

    `data` is a name or a path, a Dataset, a source or a Loader; it defaults to the cfg's. The
    arguments from `weights` on are `nnet.load`'s, and so apply to a cfg only.
    """
    if not isinstance(model, Network):
        model = load(model, weights, device, seed, threads, settings=settings)
    elif (weights, device, seed, threads, settings) != (None, "cpu", 0, None, None):
        raise Error("this network is loaded already; give its options to nnet.load")
    with Trainer(model, data, out, resume) as trainer:
        for _ in trainer.steps():
            pass
    return model
