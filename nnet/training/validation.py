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
from nnet.data.batch import frames_of
from nnet.data.loader import MOST_WORKERS, RunLoader, skip_image
from nnet.data.sources import Source
from nnet.learner.learner import Learner
from nnet.tasks.base import TASKS
from nnet.tasks.scoring import Scores

CROPPED = 0.875  # of each side, unless the cfg has a crop_fraction


def check_source(learner: Learner, source: Source, report: Report = refuse) -> None:
    sized = [node for node in learner.model.graph.nodes if node.has_weights]
    place = learner.settings.layers[sized[-1].section if sized else -1].place
    learner.task.targets.check_source(source, f"the layer at {place}", report)


def target_options(learner: Learner) -> dict[str, Any]:
    """A loader's arguments that say what its targets are, and how images are fitted to the
    input."""
    keys = learner.recipe.data
    kinds = {"boxes": keys.targets == "boxes", "masks": keys.targets == "masks"}
    fitting = {"letterbox": False, "resize": learner.model.preprocess.resize}
    return kinds | fitting | {"ignore_label": keys.keys.ignore_label}


def loader_for(learner: Learner, source: Source, batch: int, **options: Any) -> RunLoader:
    """A loader whose batches fit the network, with its cfg's settings but for order and
    augmentation."""
    fit, keys = learner.model.preprocess, learner.recipe.data
    workers = min(pool_threads(learner.model.runner.backend.threads), MOST_WORKERS)
    settings: dict[str, Any] = {
        **target_options(learner),
        "channels": fit.channels,
        "classes": learner.model.classes,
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
    return RunLoader(source, batch, **(settings | options))


class Validation:
    """Scores one or more networks on a source, as often as it is called.

    It decodes the images once if they fit `cache_mb`. `flips` and `crops` average each network over
    mirror images, and over five crops.
    """

    def __init__(
        self,
        learners: Sequence[Learner],
        source: Source,
        ranks: Ranks,
        cache_mb: float = 0,
        flips: bool = False,
        crops: bool = False,
    ) -> None:
        self._learners, self._classes, self._ranks = learners, learners[0].model.classes, ranks
        for learner in learners:
            learner.check_has_classes()
            if _kind(learner) != _kind(learners[0]):
                raise Error(
                    "only models of one task, and with one kind of loss, can be scored together"
                )
            for option, is_asked in (("flips", flips), ("crops", crops)):
                if is_asked and option not in learner.task.options:
                    able = " and ".join(n for n, kind in TASKS.items() if option in kind.options)
                    raise Error(f"--{option} is for {able}, not for the task {learner.task.name}")
            if learner.model.classes != self._classes:
                raise Error(
                    f"{learner.settings.name} has {learner.model.classes} classes, and the first "
                    f"model {self._classes}"
                )
            check_source(learner, source)
        size, keys = min(n.model.predicted_at_once for n in learners), learners[0].recipe.data
        options = {"sampler": "sequential", "epochs": 1, "shard": (ranks.rank, ranks.size)}
        options |= {"cache_mb": cache_mb}
        options |= {"damaged": keys.damaged, "max_damaged": keys.max_damaged}
        self._loaders = [
            loader_for(
                n, source, size * ranks.size, **options, **(_around_crops(n) if crops else {})
            )
            for n in learners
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
        learners, source, self.scores = self._learners, self._loaders[0].source, []
        tasks = [learner.task for learner in learners]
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
        results = [score.metrics(learners[0].model.names) for score in self.scores]
        skipped = len(self._loaders[0].source) - results[0]["images"]
        return [metrics | ({"skipped": skipped} if skipped else {}) for metrics in results]

    def _score(self, batches: Sequence[Batch], scores: Sequence[Scores]) -> None:
        learners = self._learners
        outputs = list(map(self._output, learners, batches))
        outputs += [learners[0].task.ensemble(outputs)] if len(learners) > 1 else []
        for score, output in zip(scores, outputs, strict=True):
            score.add(output, batches[0])

    def _output(self, learner: Learner, batch: Batch) -> Array:
        task, fit, outputs = learner.task, learner.model.preprocess, []
        down, across = np.subtract(batch.images.shape[1:3], (fit.height, fit.width)).tolist()
        corners = [(down // 2, across // 2), (0, 0), (0, across), (down, 0), (down, across)]
        for (top, left), mirrored in itertools.product(
            dict.fromkeys(corners), range(1 + self._flips)
        ):
            images, frames = (
                batch.images[:, top : top + fit.height, left : left + fit.width],
                frames_of(batch),
            )
            if mirrored:
                images = images[:, :, ::-1]
                frames = None if frames is None else frames * (-1, 1, -1, 1) + (1, 0, 0, 0)
            found = learner.model.outputs(learner.model.from_loader(images), task.validated_nodes)
            outputs.append(task.to_image_coordinates(task.combine_outputs(found), frames))
        return task.ensemble(outputs) if len(outputs) > 1 else outputs[0]


def _kind(learner: Learner) -> object:
    task = learner.task
    return type(task), type(learner.model.graph.nodes[-1].layer) if task.validated_nodes else None


def _around_crops(learner: Learner) -> dict[str, Any]:
    """A loader's settings for the larger image that crops are cut from."""
    fit = learner.model.preprocess
    share = fit.crop_fraction if fit.crop_fraction < 1 else CROPPED
    return {"size": (int(fit.height / share), int(fit.width / share)), "crop_fraction": 1.0}


def pool_skipped(loader: Loader, ranks: Ranks) -> None:
    """Tells every rank of the damaged images that the others have met."""
    known = ranks.gather(loader.skipped)
    with ranks.sharing_errors():  # together, they may be too many
        for theirs in known:
            for index in theirs.keys() - loader.skipped.keys():
                skip_image(loader, index, theirs[index])


def share_host(learner: Learner, ranks: Ranks) -> None:
    """Cuts its threads to this rank's share, unless the user has chosen them."""
    backend = learner.model.runner.backend
    if ranks.size > 1 and backend.budget.reason != REQUESTED:
        backend.budget = min(ranks.budget(), backend.budget, key=lambda budget: budget.threads)
        learner.model.runner.forget_programs()
