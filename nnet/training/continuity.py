"""Makes sure that a run is one run: before and after a pause, and on all of its ranks."""

import hashlib
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnet._support.arrays import assign, on_host
from nnet._support.errors import Error, located, printable, warn
from nnet._support.files import PathLike, replacing
from nnet._support.ranks import Ranks
from nnet._support.settings import Settings
from nnet.data import Dataset
from nnet.data.holdout import fingerprint
from nnet.data.sources import Arrays, Encoded, Source, Stored, whole
from nnet.data.sources.reading import CHOOSING_KEYS
from nnet.formats.cfg.shipped import editions_of, nearest_edition
from nnet.formats.checkpoint import (
    check_same_parameters,
    copy_parameters,
    read_checkpoint,
    settings_in,
)
from nnet.learner.average import MovingAverage
from nnet.learner.learner import Learner
from nnet.learner.saving import current_settings, restore, set_updates, updates_by_name
from nnet.recipes.progress import RunRecord
from nnet.training.run_folder import LAST, RunFolder, latest_folder

# These do not touch a run's weights, or name files that are compared by their content.
LOCAL_KEYS = ("cache_mb", "workers", "data", "sampler", "sample_weights", *CHOOSING_KEYS)
FREE_KEYS = (
    *LOCAL_KEYS, "checkpoint_every", "keep_checkpoints", "valid_every", "damaged", "max_damaged",
    "tensorboard",
)  # fmt: skip


def take_up_earlier_ways(learner: Learner, out: PathLike | None, ranks: Ranks) -> None:
    """Gives a shipped cfg the recipe that it had when the run in this folder was started, and has
    the data split as it was then."""
    editions, number, fingerprints = editions_of(learner.settings), 0, {}
    if ranks.leads:
        with suppress(Error, OSError):  # `resume` reports a checkpoint that cannot be read
            if folder := latest_folder(learner.file.stem) if out is None else Path(out):
                checkpoint = read_checkpoint(folder / LAST, slim=True)
                fingerprints = checkpoint.record.fingerprints
                if len(editions) > 1:
                    number = nearest_edition(
                        editions, settings_in(checkpoint, folder / LAST).keys()
                    )
    number, fingerprints = ranks.gather((number, fingerprints))[0]
    learner.state.fingerprints = fingerprints or learner.state.fingerprints
    if number:
        learner.take_recipe(editions[number])


def resume(learner: Learner, folder: RunFolder) -> None:
    checkpoint, now = read_checkpoint(path := folder.last), learner.state
    # Version 1 has fewer fingerprints.
    saved = replace(
        checkpoint.record, fingerprints=now.fingerprints | checkpoint.record.fingerprints
    )
    settings = settings_in(checkpoint, path)
    with located(printable(path)):
        before = _identity(settings, saved, checkpoint.names, FREE_KEYS)
        after = _identity(current_settings(learner), now, learner.model.names, FREE_KEYS)
        # Earlier versions wrote out a batch of 1 for a user's Loader.
        default = {"batch": "1", "precision": "float32"}
        if difference := _difference(default | before, default | after):
            raise Error(
                "that run had {} {}, and this one has {}; repeat its settings, or start a new run "
                "from it, as the model or with --weights, in another --out".format(*difference)
            )
        check_same_parameters(checkpoint.graph, learner.model.graph)
    is_running = saved.step < saved.length or saved.unvalidated_loss is not None
    if is_running and saved.best is not None and _has_other_validation(saved, now):
        saved = _without_best(saved, folder)
    checkpoint.record = replace(saved, data=now.data, valid_fingerprint=now.valid_fingerprint)
    with located(printable(path)):
        restore(learner, checkpoint)
    copy_parameters(checkpoint.graph, learner.model.graph)


def _has_other_validation(saved: RunRecord, now: RunRecord) -> bool:
    return saved.valid_fingerprint not in (None, now.valid_fingerprint)


def _without_best(saved: RunRecord, folder: RunFolder) -> RunRecord:
    """Scores on other images cannot be compared, so the search for the best starts again."""
    kept = folder.best.with_stem(f"best-until-step-{saved.step}")
    warn(
        "the validation images or their labels have changed, so earlier scores no longer count; "
        f"the best checkpoint so far is kept as {printable(kept)}"
    )
    if folder.best.exists() and not kept.exists():
        with replacing(kept) as temporary:
            shutil.copyfile(folder.best, temporary)
    return replace(saved, best=None, best_loss=None, unimproved=0)


def full_fingerprint(source: Source | None) -> str:
    """Arrays have no names, so their targets and some of their pixels tell them apart."""
    if not source:
        return "none"
    base, picks = whole(source, np.arange(len(source)))
    if not isinstance(base, Arrays):
        return fingerprint(source)
    digest = hashlib.sha256(_some_pixels(source).encode())
    digest.update(base.labels[picks[:: max(1, base.labels[0].size // 16)]].astype(float).tobytes())
    return digest.hexdigest()[:16]


def identity_of(learner: Learner, dataset: Dataset) -> dict[str, object]:
    """The cfg, the seed and the data, wherever their files lie."""
    # Studies of version 1 hold this, and have no fingerprint of the arrays.
    fingerprints = {k: v for k, v in learner.state.fingerprints.items() if k != "arrays"}
    record = replace(learner.state.record(), fingerprints=fingerprints)
    return _identity(current_settings(learner), record, learner.model.names, LOCAL_KEYS) | {
        "a fingerprint of the validation images": dataset.valid and fingerprint(dataset.valid),
        "a fingerprint of some pixels": [
            _some_pixels(s) for s in (dataset.train, dataset.valid) if s
        ],
    }


def check_ranks_agree(learner: Learner, dataset: Dataset, ranks: Ranks) -> None:
    if ranks.size == 1:
        return
    device = learner.model.runner.backend.device.partition(":")[0]
    identity = identity_of(learner, dataset) | {
        "a fingerprint of the weights": weights_digest(learner)
    }
    first, *others = ranks.gather(identity | {"the device": device})
    for rank, other in enumerate(others, 1):
        if difference := _difference(first, other):
            key, ours, theirs = difference
            raise Error(
                f"rank 0 has {key} {ours}, and rank {rank} has {theirs}; give every rank the same "
                "cfg, options and data"
            )


def follow_leader(learner: Learner, ranks: Ranks) -> None:
    """Gives every rank the leader's weights, optimizer and step, so only it needs the files."""
    if ranks.size == 1:
        return
    model, state, runner = learner.model, learner.state, learner.model.runner
    own = (
        state.record(),
        model.names,
        model.graph.learning,
        updates_by_name(learner),
        bool(state.average),
    )
    record, model.names, model.graph.learning, updates, has_average = ranks.gather(own)[0]
    state.take_up(record)
    set_updates(learner, updates)
    moments = state.optimizer.moments_of(runner.weights, runner.backend)
    shared = [runner.weights.values, *moments[: state.optimizer.moments_used]]
    if has_average:
        state.average = state.average or MovingAverage(runner)
        shared.append(state.average.second)
    for array in shared:
        ranks.broadcast(values := on_host(array))
        assign(array, values)
    runner.parameters_changed()


def keep_in_step(learner: Learner, ranks: Ranks) -> None:
    """Equal sums give equal updates, unless the hosts' processors round them differently."""
    if ranks.size > 1 and len(set(ranks.gather(weights_digest(learner)))) > 1:
        warn("the ranks' weights had drifted apart, and are now rank 0's; set one NNET_ISA for all")
        follow_leader(learner, ranks)


def _identity(
    settings: Settings, record: RunRecord, names: list[str] | None, free: Collection[str]
) -> dict[str, object]:
    """All that two runs must share in order to be one. They may differ in the `free` keys."""
    return {
        "seed": record.seed,
        "training images": record.images,
        "class names": names,
        **{f"layer {n}": section.kind for n, section in enumerate(settings.sections, -1)},
        **{key: value for key, value in settings.keys().items() if key not in free},
        **{f"a fingerprint of the {what}": digest for what, digest in record.fingerprints.items()},
    }


def _difference(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    """The first key that differs, and its two values."""
    for key in {**first, **second}:
        if first.get(key) != second.get(key):
            return [
                printable(str(x)) for x in (key, first.get(key, "unset"), second.get(key, "unset"))
            ]
    return []


def weights_digest(learner: Learner) -> str:
    return hashlib.sha256(on_host(learner.model.runner.weights.values)).hexdigest()[:16]


def _some_pixels(source: Source) -> str:
    """A user's own source may well give other pixels at each call, and is not asked."""
    base, picks = whole(source, np.linspace(0, len(source) - 1, 8).astype(np.intp))
    digest = hashlib.sha256()
    for pick in picks.tolist() if isinstance(base, Stored) else ():
        with suppress(Error):  # damage is the loader's business
            digest.update(base.read(pick) if isinstance(base, Encoded) else base[pick][0].tobytes())
    return digest.hexdigest()[:16]
