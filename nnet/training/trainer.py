"""The training loop."""

from __future__ import annotations

import copy
import math
import time
import warnings
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nnet.data import Batch, Loader
from nnet.data.sources import describe
from nnet.errors import Error, InputWarning, Interrupted, TrainingError, located, printable
from nnet.files import PathLike, write_text
from nnet.formats.checkpoint import copy_parameters, read_checkpoint
from nnet.network import Network, _stored_cfg, load
from nnet.training.inputs import Data, open_training_data
from nnet.training.run_folder import RunFolder
from nnet.training.signals import deferred_signals
from nnet.training.validation import loader_for, validate

MOST_VALIDATIONS = 100  # in a run, by default
LONGEST_UNSAVED = 1000  # steps, by default
# A resumed run may change these keys, since they do not touch its weights.
FREE_KEYS = ("checkpoint_every", "keep_checkpoints", "valid_every", "data")


@dataclass(frozen=True)
class Progress:
    """The event after each step."""

    step: int
    loss: float
    learning_rate: float
    seconds: float
    metrics: dict[str, Any] | None  # after a validation

    def record(self) -> dict[str, Any]:
        record = {key: value for key, value in vars(self).items() if key != "metrics"}
        metrics = self.metrics or {}
        return record | {"valid_loss" if k == "loss" else k: v for k, v in metrics.items()}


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
        self.dataset = dataset = open_training_data(network, data)
        self.loader = self._loader(data)
        network._fit_length(len(dataset.train))
        self.recipe, self.length = network._recipe, network._record.length
        if not self.length:
            raise Error(
                f"{network._cfg.net.place}: [net] needs a length; add max_batches= or epochs="
            )
        epoch = math.ceil(len(dataset.train) / self.loader.batch)
        self.valid_every = self.recipe.valid_every or max(epoch, self.length // MOST_VALIDATIONS)
        self.save_every = self.recipe.checkpoint_every or min(self.valid_every, LONGEST_UNSAVED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.loader.close()
        self.folder.close()

    def steps(self) -> Generator[Progress, None, None]:
        """Trains to the end. Raises Interrupted after a signal, once the run is saved."""
        network = self.network
        if network.step >= self.length:
            return
        started = time.perf_counter() - self.folder.rewind_metrics(network.step)
        batches = self.loader._from_step(network.step, reuse=True)
        with deferred_signals() as signals:
            while network.step < self.length:
                batch, rate = self._next(batches), network._next_rate()
                loss = network.train_step(batch.images, batch.targets)
                if not math.isfinite(loss):
                    raise self._diverged(f"the loss is {loss} at step {network.step + 1}", batch)
                step, finished = network.step, network.step == self.length
                metrics = self._validate() if finished or step % self.valid_every == 0 else None
                progress = Progress(
                    step, loss, rate, round(time.perf_counter() - started, 3), metrics
                )
                self._unlogged.append(progress.record())
                stopping = bool(signals) and not finished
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

    def _next(self, batches: Iterator[Batch]) -> Batch:
        try:
            return next(batches)
        except Error:  # a damaged image; once it is mended, the run can resume from here
            if self.network.step:
                self._save(final=False)
            raise

    def _loader(self, data: Data | None) -> Loader:
        network, recipe = self.network, self.network._recipe
        if not isinstance(data, Loader):
            seed, source = network._record.seed, self.dataset.train
            return loader_for(network, source, recipe.batch, augment=recipe.augment, seed=seed)
        loader, fit = copy.copy(data), network._preprocess
        loader.size, loader.channels, loader.epochs = (fit.height, fit.width), fit.channels, None
        loader.pixel_range = loader.pixel_range or fit.pixel_range
        network._cfg.net.override("batch", str(loader.batch), "the loader")
        return loader

    def _resume(self) -> None:
        network, path = self.network, self.folder.last
        checkpoint = read_checkpoint(path)
        with located(printable(path)):
            saved = _identity(_stored_cfg(checkpoint, path).sections, checkpoint.record)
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
        if not self.dataset.valid:
            return None
        (metrics,) = validate([self.network], self.dataset.valid)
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
            message = (
                f"Darknet has no [{custom[0].kind}] layer, so use last.safetensors, not final.*"
            )
            warnings.warn(message, InputWarning, stacklevel=2)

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
    return identity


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
