"""The cfgs that come with nnet, and the recipes that they had in earlier releases.

A run or a study that was started with an earlier recipe goes on with it. *Edition* 0 is a cfg as it
is now, and edition n the nth of its earlier ones.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from nnet._support.settings import Settings
from nnet.formats.cfg.recipe import settle_length
from nnet.formats.cfg.text import cfg_text, parse_cfg, read_cfg

# The keys of [net] in which each differed from today's. None is a key that it did not have.
IN_FLOAT32: dict[str, str | None] = {"precision": None}
EARLIER_RECIPES: dict[str, list[dict[str, str | None]]] = {
    "alexnet": [IN_FLOAT32],
    "cifar": [IN_FLOAT32],
    "detector": [IN_FLOAT32],
    "fashion": [
        IN_FLOAT32
        | {"batch": "128", "max_batches": "1500", "learning_rate": "0.2", "decay": "0.0005"}
        | {"momentum": "0.9", "nesterov": "1", "optimizer": None, "B2": None, "valid_every": None}
    ],
    "net": [IN_FLOAT32],
    "resnet18": [IN_FLOAT32],
    "resnet50": [IN_FLOAT32],
    "transformer": [IN_FLOAT32],
}


def shipped_cfg(name: str) -> Path | None:
    package = Path(__file__).parents[2]
    # Installed, the cfgs lie in the package; in a checkout, beside it.
    paths = (folder / "cfg" / f"{name}.cfg" for folder in (package, package.parent))
    return next(filter(os.path.isfile, paths), None)


def editions_of(settings: Settings) -> list[Settings]:
    """These settings and, for a shipped cfg, its earlier editions with the same overrides."""
    name = settings.path.stem if settings.path else ""
    path = shipped_cfg(name) if name in EARLIER_RECIPES else None
    if path is None or (file := read_cfg(path)).text != settings.text:
        return [settings]
    return [settings, *(_edition(file, keys, settings) for keys in EARLIER_RECIPES[name])]


def _edition(file: Settings, keys: Mapping[str, str | None], overridden: Settings) -> Settings:
    file = file.copy()
    for key, value in keys.items():
        file.net.override(key, value, file.net.place)
    edition = parse_cfg(cfg_text(file), overridden.name, overridden.path)
    for ours, theirs in zip(edition.sections, overridden.sections, strict=True):
        for key in filter(theirs.is_overridden, theirs.entries):
            ours.override(key, theirs.entries[key].value, theirs.entries[key].place)
        ours.asked |= theirs.asked
    settle_length(edition.net)
    return edition


def nearest_edition(editions: list[Settings], stored: Mapping[str, object]) -> int:
    """The number of the edition that differs least from the keys that a run or a study stored."""
    keys = [edition.keys() for edition in editions]
    names = {name for edition in keys for name in edition}
    differences = [sum(own.get(name) != stored.get(name) for name in names) for own in keys]
    return differences.index(min(differences))
