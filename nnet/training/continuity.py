"""Makes sure that a run is one run: before and after a pause, and on all of its ranks."""

import hashlib
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nnet._support.arrays import assign, on_host
from nnet._support.errors import Error, located, printable, warn
from nnet._support.files import replacing
from nnet._support.ranks import Ranks
from nnet.data import Dataset
from nnet.data.holdout import fingerprint
from nnet.data.sources import Arrays, Encoded, Source, Stored, whole
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import Record, check_same_parameters, copy_parameters, read_checkpoint
from nnet.learner.loading import stored_cfg
from nnet.network import Network
from nnet.training.run_folder import RunFolder

# These do not touch a run's weights, or name files that are compared by their content.
LOCAL_KEYS = ("cache_mb", "workers", "data", "sampler", "sample_weights")
FREE_KEYS = (
    *LOCAL_KEYS, "checkpoint_every", "keep_checkpoints", "valid_every", "damaged", "max_damaged",
    "tensorboard",
)  # fmt: skip


def resume(network: Network, folder: RunFolder) -> None:
    checkpoint, now = read_checkpoint(path := folder.last), network._record
    # Version 1 has fewer fingerprints.
    saved = replace(
        checkpoint.record, fingerprints=now.fingerprints | checkpoint.record.fingerprints
    )
    with located(printable(path)):
        before = _identity(stored_cfg(checkpoint, path), saved, FREE_KEYS)
        if difference := _difference(before, _identity(network._cfg, now, FREE_KEYS)):
            raise Error(
                "that run had {} {}, and this one has {}; repeat its settings, or start a new run "
                "from it with --weights and another --out".format(*difference)
            )
        check_same_parameters(checkpoint.graph, network._graph)
    is_running = saved.step < saved.length or saved.unvalidated_loss is not None
    if is_running and saved.best is not None and _has_other_validation(saved, now):
        saved = _without_best(saved, folder)
    checkpoint.record = replace(saved, data=now.data, valid_fingerprint=now.valid_fingerprint)
    with located(printable(path)):
        network._restore(checkpoint)
    copy_parameters(checkpoint.graph, network._graph)


def _has_other_validation(saved: Record, now: Record) -> bool:
    return saved.valid_fingerprint not in (None, now.valid_fingerprint)


def _without_best(saved: Record, folder: RunFolder) -> Record:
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


def identity_of(network: Network, dataset: Dataset) -> dict[str, object]:
    """The cfg, the seed and the data, wherever their files lie."""
    # Studies of version 1 hold this, and have no fingerprint of the arrays.
    fingerprints = {k: v for k, v in network._record.fingerprints.items() if k != "arrays"}
    return _identity(
        network._cfg, replace(network._record, fingerprints=fingerprints), LOCAL_KEYS
    ) | {
        "a fingerprint of the validation images": dataset.valid and fingerprint(dataset.valid),
        "a fingerprint of some pixels": [
            _some_pixels(s) for s in (dataset.train, dataset.valid) if s
        ],
    }


def check_ranks_agree(network: Network, dataset: Dataset, ranks: Ranks) -> None:
    if ranks.size == 1:
        return
    device = network._executor.backend.device.partition(":")[0]
    identity = identity_of(network, dataset) | {
        "a fingerprint of the weights": weights_digest(network)
    }
    first, *others = ranks.gather(identity | {"the device": device})
    for rank, other in enumerate(others, 1):
        if difference := _difference(first, other):
            key, ours, theirs = difference
            raise Error(
                f"rank 0 has {key} {ours}, and rank {rank} has {theirs}; give every rank the same "
                "cfg, options and data"
            )


def follow_leader(network: Network, ranks: Ranks) -> None:
    """Gives every rank the leader's weights, optimizer and step, so only it needs the files."""
    if ranks.size == 1:
        return
    buffers = network._executor.buffers
    state = network._record, network._graph.learning, buffers.updates
    network._record, network._graph.learning, buffers.updates = ranks.gather(state)[0]
    shared = [buffers.values, buffers.velocity]
    if network._recipe.rule.method != "sgd":
        shared.append(buffers.energy)
    if ranks.gather(buffers.shadow is not None)[0]:
        with network._executor.backend.active():
            buffers.shadow = buffers.values.copy() if buffers.shadow is None else buffers.shadow
        shared.append(buffers.shadow)
    for buffer in shared:
        ranks.broadcast(values := on_host(buffer))
        assign(buffer, values)
    network._executor.parameters_changed()


def keep_in_step(network: Network, ranks: Ranks) -> None:
    """Equal sums give equal updates, unless the hosts' processors round them differently."""
    if ranks.size > 1 and len(set(ranks.gather(weights_digest(network)))) > 1:
        warn("the ranks' weights had drifted apart, and are now rank 0's; set one NNET_ISA for all")
        follow_leader(network, ranks)


def _identity(cfg: Cfg, record: Record, free: Collection[str]) -> dict[str, object]:
    identity: dict[str, object] = {
        "seed": record.seed,
        "training images": record.images,
        "class names": record.names,
    }
    for number, section in enumerate(cfg.sections, -1):
        prefix = f"{number}." if number >= 0 else ""
        identity[f"layer {number}"] = section.kind
        for key, entry in section.entries.items():
            if prefix + key not in free:
                identity[prefix + key] = entry.value
    return identity | {f"a fingerprint of the {k}": v for k, v in record.fingerprints.items()}


def _difference(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    """The first key that differs, and its two values."""
    for key in {**first, **second}:
        if first.get(key) != second.get(key):
            return [
                printable(str(x)) for x in (key, first.get(key, "unset"), second.get(key, "unset"))
            ]
    return []


def weights_digest(network: Network) -> str:
    return hashlib.sha256(on_host(network._executor.buffers.values)).hexdigest()[:16]


def _some_pixels(source: Source) -> str:
    """A user's own source may well give other pixels at each call, and is not asked."""
    base, picks = whole(source, np.linspace(0, len(source) - 1, 8).astype(np.intp))
    digest = hashlib.sha256()
    for pick in picks.tolist() if isinstance(base, Stored) else ():
        with suppress(Error):  # damage is the loader's business
            digest.update(base.read(pick) if isinstance(base, Encoded) else base[pick][0].tobytes())
    return digest.hexdigest()[:16]
