"""The training recipe in a cfg's [net] section."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, cast

from nnet._support.errors import Error
from nnet._support.limits import MOST_BATCH
from nnet.formats.cfg.data_keys import DataKeys, read_data_keys
from nnet.formats.cfg.heads import DetectKeys, read_detect_keys
from nnet.formats.cfg.syntax import (
    Cfg,
    Section,
    flag,
    integer,
    list_of,
    number,
    one_of,
    within,
)
from nnet.ir.operations import UpdateRule
from nnet.recipes.schedule import POLICIES, Schedule

CLASS_METRICS, BOX_METRICS = ("balanced_accuracy", "top1", "top5", "loss"), ("map50", "map")
LENGTHS = ("epochs", "max_batches")

count, positive = within(integer, 0), within(integer, 1)
amount, fraction = within(number, 0), within(number, 0, 1)

SCHEDULE_KEYS: dict[str, Callable[[str], Any]] = {
    "learning_rate": amount,
    "burn_in": count,
    "power": amount,
    "step": positive,
    "scale": amount,
    "steps": list_of(integer),
    "scales": list_of(amount),
    "gamma": amount,
    "learning_rate_min": amount,
    "sgdr_cycle": positive,
    "sgdr_mult": positive,
    "rise": fraction,
}


@dataclass(frozen=True)
class Recipe:
    batch: int
    subdivisions: int
    sync_batchnorm: bool
    rule: UpdateRule
    schedule: Schedule
    max_batches: int
    epochs: float
    label_smoothing: float
    data: DataKeys
    detect: DetectKeys | None
    metric: str
    patience: int
    ema_alpha: float
    tensorboard: bool
    valid_every: int
    checkpoint_every: int
    keep_checkpoints: int

    def length(self, images: int) -> int:
        """The run's steps, on so many training images."""
        return _steps(self.epochs, self.max_batches, images, self.batch)


def _steps(epochs: float, max_batches: int, images: int, batch: int) -> int:
    return max_batches or math.ceil(epochs * images / batch)


def read_recipe(cfg: Cfg, classifies: bool = True) -> Recipe:
    net, detect = cfg.net, read_detect_keys(cfg)
    metrics = BOX_METRICS if detect else CLASS_METRICS if classifies else ("loss",)
    _settle_length(net)
    recipe = Recipe(
        batch=net.get("batch", within(integer, 1, MOST_BATCH + 1), 1),
        subdivisions=net.get("subdivisions", within(integer, 1, MOST_BATCH + 1), 1),
        sync_batchnorm=net.get("sync_batchnorm", flag, False),
        rule=_rule(net),
        schedule=_schedule(net),
        max_batches=net.get("max_batches", count, 0),
        epochs=net.get("epochs", within(number, 0, 10**12), 0.0),
        label_smoothing=0.0 if detect else net.get("label_smooth_eps", fraction, 0.0),
        data=read_data_keys(cfg),
        detect=detect,
        metric=net.get("metric", one_of(metrics), metrics[0]),
        patience=net.get("patience", count, 0),
        ema_alpha=net.get("ema_alpha", fraction, 0.0),
        tensorboard=net.get("tensorboard", flag, False),
        valid_every=net.get("valid_every", count, 0),
        checkpoint_every=net.get("checkpoint_every", count, 0),
        keep_checkpoints=net.get("keep_checkpoints", count, 0),
    )
    if recipe.epochs and recipe.max_batches:
        with net.blamed():
            raise Error("has both epochs and max_batches; keep one of them")
    return recipe


def _rule(net: Section) -> UpdateRule:
    default = "adam" if net.get("adam", flag, False) else "sgd"
    method = net.get("optimizer", one_of(("sgd", "adam", "adamw")), default)
    decay, clip_norm = net.get("decay", amount, 0.0001), net.get("clip_norm", amount, 0.0)
    momentum = net.get("momentum", fraction, 0.9)
    if method == "sgd":
        nesterov = net.get("nesterov", flag, False)
        return UpdateRule("sgd", decay, momentum, nesterov, clip_norm=clip_norm)
    return UpdateRule(
        cast(Literal["adam", "adamw"], method),
        decay,
        net.get("B1", fraction, momentum),
        energy_momentum=net.get("B2", fraction, 0.999),
        epsilon=net.get("eps", within(number, 1e-30), 1e-8),
        clip_norm=clip_norm,
    )


def _schedule(net: Section) -> Schedule:
    policy = net.get("policy", one_of(POLICIES), "constant")
    keys = ("learning_rate", "burn_in", "power", *POLICIES[policy])
    settings = {key: net.get(key, SCHEDULE_KEYS[key], getattr(Schedule, key)) for key in keys}
    schedule = Schedule(policy, **settings)
    if policy == "steps" and not len(schedule.steps) == len(schedule.scales) > 0:
        with net.blamed():
            raise Error(
                f"has {len(schedule.steps)} steps and {len(schedule.scales)} scales; "
                "policy=steps needs one scale for each step"
            )
    return schedule


def _settle_length(net: Section) -> None:
    """A length that was set by hand replaces the file's, of either kind."""
    for key, other in (LENGTHS, LENGTHS[::-1]):
        if net.is_overridden(key) and not net.is_overridden(other):
            net.override(other, None, "")


def rescale_schedule(cfg: Cfg, images: int) -> None:
    """Stretches the file's burn_in and steps by as much as an override changed the run's length."""
    net = cfg.net
    if not any(net.is_overridden(key) for key in LENGTHS):
        return
    recipe, file = read_recipe(cfg), Section("net", net.place, net.line, net.entries | net.replaced)
    epochs, max_batches = (
        file.get(key, amount, 0.0) if key in net.replaced else 0 for key in LENGTHS
    )
    before = _steps(epochs, int(max_batches), images, file.get("batch", positive, 1))
    for key in ("burn_in", "steps"):
        # An earlier stretch, for other data, has kept the place of the file's entry.
        is_files = key in net.entries and net.entries[key].place == file.entries[key].place
        if before and is_files and file.entries[key].line is not None and key in net.asked:
            moments: tuple[int, ...] = file.get(key, list_of(integer), ())
            stretched = (round(moment * recipe.length(images) / before) for moment in moments)
            net.override(key, ",".join(map(str, stretched)), net.entries[key].place)
