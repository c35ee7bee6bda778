"""The training recipe in a cfg's [net] section."""

from collections.abc import Callable
from typing import Any, Literal, cast

import numpy as np

from nnet._support.errors import Error
from nnet._support.limits import MOST_BATCH
from nnet._support.parsers import flag, integer, list_of, number, one_of, positive, within
from nnet._support.precision import TRAINING_PRECISIONS, refuse_to_train_in
from nnet._support.settings import Section, Settings
from nnet.formats.cfg.data_keys import read_data_recipe
from nnet.ir.operations import UpdateRule
from nnet.recipes.recipe import Recipe, WrittenSchedule
from nnet.recipes.schedule import POLICIES, Schedule

LENGTHS = ("epochs", "max_batches")

count = within(integer, 0)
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


def _precision(text: str) -> str:
    refuse_to_train_in(text)
    return one_of(TRAINING_PRECISIONS)(text)


def read_recipe(settings: Settings) -> Recipe:
    net = settings.net
    recipe = Recipe(
        batch=net.get("batch", within(integer, 1, MOST_BATCH + 1), 1),
        subdivisions=net.get("subdivisions", within(integer, 1, MOST_BATCH + 1), 1),
        sync_batchnorm=net.get("sync_batchnorm", flag, False),
        precision=net.get("precision", _precision, "float32"),
        rule=_rule(net),
        schedule=_schedule(net),
        max_batches=net.get("max_batches", count, 0),
        epochs=net.get("epochs", within(number, 0, 10**12), 0.0),
        data=read_data_recipe(settings),
        patience=net.get("patience", count, 0),
        ema_alpha=net.get("ema_alpha", fraction, 0.0),
        tensorboard=net.get("tensorboard", flag, False),
        valid_every=net.get("valid_every", count, 0),
        checkpoint_every=net.get("checkpoint_every", count, 0),
        keep_checkpoints=net.get("keep_checkpoints", count, 0),
        solve_head=net.get("solve_head", one_of(("no", "first", "only")), "no"),
        written=_written_schedule(net),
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
    values = {key: net.get(key, SCHEDULE_KEYS[key], getattr(Schedule, key)) for key in keys}
    schedule = Schedule(policy, **values)
    if policy == "steps" and not len(schedule.steps) == len(schedule.scales) > 0:
        with net.blamed():
            raise Error(
                f"has {len(schedule.steps)} steps and {len(schedule.scales)} scales; "
                "policy=steps needs one scale for each step"
            )
    return schedule


def settle_length(net: Section) -> None:
    """A length that was set by hand replaces the file's, of either kind."""
    for key, other in (LENGTHS, LENGTHS[::-1]):
        if net.is_overridden(key) and not net.is_overridden(other):
            net.override(other, None, net.place)


def _written_schedule(net: Section) -> WrittenSchedule | None:
    if not any(net.is_overridden(key) for key in LENGTHS):
        return None
    own = {key: entry for key, entry in net.entries.items() if not net.is_overridden(key)}
    file = Section("net", net.place, net.line, own | net.replaced)
    is_stretched = {key: key in own and key in net.asked for key in ("burn_in", "steps")}
    return WrittenSchedule(
        epochs=file.get("epochs", amount, 0.0),
        max_batches=int(file.get("max_batches", amount, 0.0)),
        batch=file.get("batch", positive, None),
        burn_in=file.get("burn_in", count, 0) if is_stretched["burn_in"] else None,
        steps=file.get("steps", list_of(integer), None) if is_stretched["steps"] else None,
    )


def recipe_keys(wanted: Recipe, present: Recipe) -> dict[str, str | None]:
    """The keys of [net] that would turn the present recipe into the wanted one, as far as a run
    can change a recipe. None removes a key."""

    def keys(recipe: Recipe) -> dict[str, str | None]:
        data = recipe.data
        paths = {
            "data": data.location,
            "sampler": data.sampler,
            "sample_weights": data.sample_weights,
        }
        return {"batch": str(recipe.batch), "precision": recipe.precision, **paths}

    changed = {key: value for key, value in keys(wanted).items() if value != keys(present)[key]}
    for key in wanted.stretched:
        changed[key] = ",".join(map(str, np.ravel(getattr(wanted.schedule, key))))
    return changed
