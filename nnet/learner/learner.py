"""The Learner, which is what a Network is made of."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape, device_context, on_host
from nnet._support.errors import Error, Fault, Place, Report, refuse
from nnet._support.files import PathLike
from nnet._support.parsers import flag
from nnet._support.precision import (
    TRAINING_PRECISIONS,
    Precisions,
    checked_precision,
    refuse_to_train_in,
)
from nnet._support.settings import Settings
from nnet._support.undo import undone_on_error
from nnet.backends.base import Backend, PendingLoss
from nnet.data.dataset import Dataset, data_beside
from nnet.data.sources import Source
from nnet.data.survey import channel_moments
from nnet.engine.optimizer import Optimizer
from nnet.engine.step import CompiledStep, StepShape
from nnet.formats.cfg.data_keys import read_preprocess
from nnet.formats.cfg.learning import frozen_until, own_rates, read_outlets
from nnet.formats.cfg.recipe import read_recipe
from nnet.learner.state import TrainState
from nnet.models.edits import Edits
from nnet.models.graph import Graph
from nnet.models.model import Model
from nnet.tasks import choose_task, with_stated_head
from nnet.vision.preprocess import Preprocess


class Pretrained(NamedTuple):
    """What a published model needs in order to be fitted to data."""

    overrides: dict[str, str]  # the user's, by the names that --set takes
    preprocessing: dict[str, str]  # its makers', as keys of [net]
    input_shape: Shape  # its makers'
    learning_rate: float  # its family's


class Learner:
    """A model, its recipe, its task and the state of its training, made from settings.

    It holds only what needs several of the four at once.
    """

    def __init__(
        self, graph: Graph, settings: Settings, backend: Backend, task: str | None = None
    ) -> None:
        self.state = TrainState(seed=graph.seed, optimizer=Optimizer(read_recipe(settings).rule))
        self.asked = Precisions()  # by an argument or a flag, and so not by the settings
        self.file = Path("network")  # that it was loaded from
        self.fits_classes = False  # to the data, once that is opened
        self.fitted_classes: int | None = None  # once they are no longer those of the settings
        self.pretrained: Pretrained | None = None  # until data has given it a head and a recipe
        self.chosen: dict[str, str] = {}  # the keys that nnet has set for the data
        self._set_up(graph, settings, backend, task)

    def _set_up(self, graph: Graph, settings: Settings, backend: Backend, task: str | None) -> None:
        graph = with_stated_head(graph, settings)
        if settings.text is None:  # its sections only mirror its layers, whose last may be new
            settings.layers[-1].kind = graph.kinds[-1]
        self.settings, self.recipe = settings, read_recipe(settings)
        preprocess = read_preprocess(settings, graph.input_shape)
        self.task = choose_task(graph, preprocess, settings, known=task)
        self.follows_data = settings.net.get("fit_data", flag, False)
        held = frozen_until(settings, graph)
        # The first update that may change each parameter that is frozen only for a time.
        self.thaws = {parameter: step for parameter, step in held.items() if step < math.inf}
        for parameter in held:
            parameter.frozen = True
        for parameter, rate in own_rates(settings, graph).items():
            parameter.rate = rate
        self.model = self.model_of(graph, preprocess, backend)

    def model_of(self, graph: Graph, preprocess: Preprocess, backend: Backend) -> Model:
        model = Model(graph, preprocess, backend, len(self.settings.layers))
        model.runner.edits = None if self.has_cfg else Edits(graph)
        model.outlets = read_outlets(self.settings)
        self._pass_on_precisions(model)
        return model

    def become(self, graph: Graph, settings: Settings) -> None:
        """Takes another graph and other settings before a run starts, and keeps its names."""
        old = self.model
        self._set_up(graph, settings, old.runner.backend, None)
        self.model.names, self.model.names_are_given = old.names, old.names_are_given
        self.model.has_learned = old.has_learned or bool(self.state.step)
        self.state.optimizer, self.state.average = Optimizer(self.recipe.rule), None
        self.use_precision()
        self.restart()

    def take_keys(self, keys: Mapping[str, str | None]) -> None:
        """Takes keys of [net] that the data has decided. The layers stay frozen or not as they
        are."""
        present = self.settings.keys()
        if changes := {key: value for key, value in keys.items() if present.get(key) != value}:
            graph, learning = self.model.graph, self.model.graph.learning
            self.become(graph, self.settings.with_keys(changes))
            self.model.graph.learning = learning

    def use_precision(self, training: str | None = None, prediction: str | None = None) -> None:
        """None leaves a use as it is."""
        self.asked = Precisions(
            checked_precision(training) or self.asked.training,
            checked_precision(prediction) or self.asked.prediction,
        )
        if self.asked.training in TRAINING_PRECISIONS:  # a recipe is stored, and must stay usable
            self.recipe = replace(self.recipe, precision=self.asked.training)
        self._pass_on_precisions(self.model)

    def _pass_on_precisions(self, model: Model) -> None:
        model.set_precisions(
            self.asked.training or self.recipe.precision, self.asked.prediction or "float32"
        )

    def take_recipe(self, settings: Settings) -> None:
        """Takes settings that differ from its own in the recipe alone, before a run starts."""
        self.settings, self.recipe = settings, read_recipe(settings)
        self.state.optimizer = Optimizer(self.recipe.rule)
        self.use_precision()

    @property
    def has_cfg(self) -> bool:
        return self.settings.text is not None

    @contextmanager
    def unchanged_if_refused(self) -> Iterator[None]:
        """Takes back changes to anything but the values of weights and of the optimizer's state."""
        model, graph = self.model, self.model.graph
        parts = self, model, self.state, model.runner.backend
        try:
            with undone_on_error([*parts, *graph.members(), *graph.parameters().values()]):
                yield
        except BaseException:
            self._pass_on_precisions(model)
            model.runner.forget_programs()
            raise

    def choose_task(self, source: Source | None = None) -> None:
        """Chooses again, since the model has changed or the data is now known."""
        known = self.task.name if self.task.chosen_by_targets else None
        self.task = choose_task(
            self.model.graph, self.model.preprocess, self.settings, source, known
        )
        self.task.chosen_by_targets |= self.task.name == known

    @property
    def named_data(self) -> PathLike | None:
        """The data that the recipe names."""
        name = self.recipe.data.location
        return name and data_beside(name, self.settings.path)

    def open_data(
        self,
        location: PathLike,
        names: Sequence[str] | None,
        report: Report = refuse,
        **options: Any,
    ) -> Dataset:
        trained_on = self.state.fingerprints.get("images")
        shape = self.model.input_shape
        options = {"_trained_on": trained_on, "_coding": self.task.mask_coding} | options
        return self.recipe.data.open(location, names, shape, report, **options)

    def check_trainable(self) -> None:
        refuse_to_train_in(self.asked.training)
        if not self.model.graph.heads:
            fix = "end it with a head, such as [softmax]"
            raise Error(Fault(Place(self.settings.name), "there is no loss to train on", fix))
        self.task.check_trainable(self.settings)

    def check_can_start(self) -> None:
        """`check_trainable`, unless the data is yet to decide the head."""
        refuse_to_train_in(self.asked.training)
        if not (
            self.pretrained
            or (self.fits_classes and self.model.graph.heads and self.model.classes == 1)
        ):
            self.check_trainable()

    def check_has_classes(self) -> None:
        stated = self.pretrained and self.pretrained.overrides.get("task")
        if stated and stated != self.task.name:
            raise Error(
                f"{self.settings.name}: it has no head for {stated} until it is trained for that"
            )
        if self.model.outlets.maps and not self.model.graph.heads:
            raise Error(
                f"{self.settings.name}: it is a backbone without a classifier; give it one with "
                "`nnet train --data`, or take its embeddings with `nnet embed`"
            )

    def set_epoch(self, images: int) -> None:
        """Fixes the run's length and its schedule, now that the images in an epoch are known."""
        self.recipe = self.recipe.for_epoch(images)
        self.state.length = self.recipe.length(images)

    def next_rate(self) -> float:
        recipe, state = self.recipe, self.state
        if not (recipe.max_batches or state.length) and recipe.schedule.needs_length:
            if not recipe.epochs or self.named_data is None:
                text = f"policy={recipe.schedule.policy} needs the run's length"
                fix = "add max_batches=, or epochs= and data="
                raise Error(Fault(self.settings.net.place, text, fix))
            self.set_epoch(len(self.open_data(self.named_data, None).train))
        return self.recipe.schedule.rate(
            state.step + 1, recipe.max_batches or state.length, state.seed
        )

    def train_step(self, images: Array, targets: ArrayLike) -> float:
        """One update, from images and targets as a user gives them. Returns the loss."""
        images = self.model.scaled(images)
        if not len(images):
            raise Error("a training step needs at least one image")
        self.check_trainable()
        with device_context(self.model.reachable(targets)):
            encoded = self.task.targets.encode(self.task.targets.from_user(targets), len(images))
        return self.start_step(images, encoded)()

    def start_step(self, images: Array, encoded: Array, chained: bool = False) -> PendingLoss:
        """Starts an update from float images and encoded targets, and counts it. Read its loss
        once: one that is not finite takes the count back."""
        model, state = self.model, self.state
        rate = self.next_rate()
        if model.awaits_moments:
            model.set_moments(*channel_moments([on_host(images)]))
        for parameter, thaw in self.thaws.items():
            parameter.frozen = state.step + 1 < thaw
        pending = model.runner.start_step(
            images, encoded, state.optimizer, self.recipe.subdivisions, state.step, rate, chained
        )
        count = model.runner.team.batch if model.runner.team else len(images)
        state.step, state.seen = state.step + 1, state.seen + count

        def read() -> float:
            if not math.isfinite(loss := pending()):
                state.step, state.seen = state.step - 1, state.seen - count
            return loss

        return read

    def compiled_step(self, images: Shape, targets: Shape, subdivisions: int) -> CompiledStep:
        return self.model.runner.step(
            StepShape(images, targets, subdivisions), self.state.optimizer
        )

    def restart(self) -> None:
        """Keeps the weights, and forgets the run that made them."""
        self.state.restart()
        self.model.runner.parameters_changed()


def new_learner(graph: Graph, settings: Settings, backend: Backend) -> Learner:
    """A learner at step 0. Settings that nothing has read are reported."""
    learner = Learner(graph, settings, backend)
    if not learner.recipe.needs_epoch:
        learner.set_epoch(0)
    settings.report_unread()
    return learner


class LearnerFace:
    """The base of Network, which shows users a Learner and hides the rest of it."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner


def learner_of(network: LearnerFace) -> Learner:
    return network._learner  # noqa: SLF001 (the one way behind the public face)
