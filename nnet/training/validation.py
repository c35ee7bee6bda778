"""Scores networks on a source, counting each image once."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Report, refuse
from nnet._support.ranks import Ranks
from nnet._support.threads import REQUESTED, pool_threads
from nnet.data import Batch, Loader
from nnet.data.loader import MOST_WORKERS
from nnet.data.sources import Source
from nnet.network import Network
from nnet.tasks.base import Scores
from nnet.tasks.regress import Regress

CROPPED = 0.875  # of each side, unless the cfg has a crop_fraction


def check_source(network: Network, source: Source, report: Report = refuse) -> None:
    sized = [node for node in network._graph.nodes if node.has_weights]
    place = network._cfg.layers[sized[-1].section if sized else -1].place
    network._task.check_labels(source, f"the layer at {place}", report)


def loader_for(network: Network, source: Source, batch: int, **options: Any) -> Loader:
    """A loader whose batches fit the network, with its cfg's settings but for order and
    augmentation."""
    fit, keys = network._preprocess, network._recipe.data
    workers = min(pool_threads(network._executor.backend.threads), MOST_WORKERS)
    settings: dict[str, Any] = {
        "boxes": keys.boxes,
        "letterbox": fit.resize == "letterbox",
        "channels": fit.channels,
        "classes": network._classes,
        "pixel_range": fit.pixel_range,
        "antialias": fit.antialias,
        "bicubic": fit.bicubic,
        "crop_fraction": fit.crop_fraction,
        "size": (fit.height, fit.width),
        "damaged": keys.damaged,
        "max_damaged": keys.max_damaged,
        "cache_mb": 0,
        "workers": workers if keys.workers is None else keys.workers,
    }
    return Loader(source, batch, **(settings | options))


class Validation:
    """It can be run again and again, on images that it decodes once if they fit `cache_mb`.

    `flips` and `crops` average each network over mirror images, and over five crops.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        source: Source,
        ranks: Ranks,
        cache_mb: float = 0,
        flips: bool = False,
        crops: bool = False,
    ) -> None:
        self._networks, self._classes, self._ranks = networks, networks[0]._classes, ranks
        for network in networks:
            if _kind(network) != _kind(networks[0]):
                raise Error(
                    "only models of one task, and with one kind of loss, can be scored together"
                )
            if (crops and network._recipe.detect) or (
                (crops or flips) and isinstance(network._task, Regress)
            ):
                raise Error("--crops is for classifiers, and --flips for classifiers and detectors")
            if network._classes != self._classes:
                raise Error(
                    f"{network._cfg.name} has {network._classes} classes, and the first model "
                    f"{self._classes}"
                )
            check_source(network, source)
        size, keys = min(n._predicted_at_once for n in networks), networks[0]._recipe.data
        options = {"sampler": "sequential", "epochs": 1, "shard": (ranks.rank, ranks.size)}
        options |= {"cache_mb": cache_mb}
        options |= {"damaged": keys.damaged, "max_damaged": keys.max_damaged}
        self._loaders = [
            loader_for(
                n, source, size * ranks.size, **options, **(_around_crops(n) if crops else {})
            )
            for n in networks
        ]
        self._flips = flips
        self.scores: list[Scores] = []  # of the latest run
        for loader in self._loaders:
            loader.skipped = self._loaders[0].skipped

    def read_through(self) -> None:
        """Meets any damaged image now."""
        for _ in self._loaders[0]:
            pass

    def close(self) -> None:
        for loader in self._loaders:
            loader.close()

    def __call__(
        self,
        scoring: Callable[[Source], Scores] | None = None,
        before_batch: Callable[[], None] = lambda: None,
    ) -> list[dict[str, Any]]:
        """Each network's metrics and, if there are several, those of their ensemble.
        `before_batch` may raise, to cut it short."""
        networks, source, self.scores = self._networks, self._loaders[0].source, []
        tasks = [network._task for network in networks]
        scores = [(scoring or task.scores)(source) for task in tasks + tasks[:1] * (len(tasks) > 1)]
        with self._ranks.sharing_errors(), ExitStack() as stack:
            passes = [stack.enter_context(closing(iter(x))) for x in self._loaders]
            for batches in zip(*passes, strict=True):
                before_batch()
                if len(batches[0].images):
                    self._score(batches, scores)
        self.scores, *others = self._ranks.gather(scores)
        for theirs in others:
            for score, other in zip(self.scores, theirs, strict=True):
                score.merge(other)
        pool_skipped(self._loaders[0], self._ranks)
        results = [score.metrics(networks[0].names) for score in self.scores]
        skipped = len(self._loaders[0].source) - results[0]["images"]
        return [metrics | ({"skipped": skipped} if skipped else {}) for metrics in results]

    def _score(self, batches: Sequence[Batch], scores: Sequence[Scores]) -> None:
        networks = self._networks
        outputs = list(map(self._output, networks, batches))
        outputs += [networks[0]._task.ensemble(outputs)] if len(networks) > 1 else []
        for score, output in zip(scores, outputs, strict=True):
            score.add(output, batches[0])

    def _output(self, network: Network, batch: Batch) -> Array:
        task, fit, outputs = network._task, network._preprocess, []
        down, across = np.subtract(batch.images.shape[1:3], (fit.height, fit.width)).tolist()
        corners = [(down // 2, across // 2), (0, 0), (0, across), (down, 0), (down, across)]
        for (top, left), mirrored in itertools.product(
            dict.fromkeys(corners), range(1 + self._flips)
        ):
            images, frames = (
                batch.images[:, top : top + fit.height, left : left + fit.width],
                batch._frames,
            )
            if mirrored:
                images = images[:, :, ::-1]
                frames = None if frames is None else frames * (-1, 1, -1, 1) + (1, 0, 0, 0)
            found = network._outputs(network._from_loader(images), task.judged)
            outputs.append(task.of_images(task.joined(found), frames))
        return task.ensemble(outputs) if len(outputs) > 1 else outputs[0]


def _kind(network: Network) -> object:
    task = network._task
    return type(task), type(network._graph.nodes[-1].layer) if task.judged else None


def _around_crops(network: Network) -> dict[str, Any]:
    """A loader's settings for the larger image that crops are cut from."""
    fit = network._preprocess
    share = fit.crop_fraction if fit.crop_fraction < 1 else CROPPED
    return {"size": (int(fit.height / share), int(fit.width / share)), "crop_fraction": 1.0}


def pool_skipped(loader: Loader, ranks: Ranks) -> None:
    """Tells every rank of the damaged images that the others have met."""
    known = ranks.gather(loader.skipped)
    with ranks.sharing_errors():  # together, they may be too many
        for theirs in known:
            for index in theirs.keys() - loader.skipped.keys():
                loader._skip(index, theirs[index])


def share_host(network: Network, ranks: Ranks) -> None:
    """Cuts its threads to this rank's share, unless the user has chosen them."""
    backend = network._executor.backend
    if ranks.size > 1 and backend.budget.reason != REQUESTED:
        backend.budget = min(ranks.budget(), backend.budget, key=lambda budget: budget.threads)
        network._executor.settings_changed()
