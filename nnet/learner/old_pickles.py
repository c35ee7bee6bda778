"""Opens the pickles of the first release, which name classes that have since moved or gone."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

from nnet import layers
from nnet._support import errors
from nnet._support.arrays import Array
from nnet.formats.checkpoint import OUTLINE_KEYS, implied_updates
from nnet.layers.base import named_parameters
from nnet.learner.pickles import VERSION

GONE = {
    "nnet.engine.graph": ("Graph", "Node"),
    "nnet.formats.cfg.syntax": ("Cfg", "Section", "Entry"),
    "nnet.formats.checkpoint": ("Record",),
    "nnet.operations": ("Window", "UpdateRule"),
}
MOVED_LAYERS = "crop", "detection", "local", "normalization", "parameter", "region", "reorg", "yolo"


def install_old_names() -> None:
    """A class that has gone is read as a plain holder of its attributes."""
    for module, names in GONE.items():
        stand_in = sys.modules.setdefault(module, ModuleType(module))
        vars(stand_in).update(dict.fromkeys(names, SimpleNamespace))
    sys.modules.update({f"nnet.layers.{name}": layers for name in MOVED_LAYERS})
    sys.modules["nnet.errors"] = errors


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """A Network's state in the form of pickles.py."""
    graph, record, optimizer = old["_graph"], dict(vars(old["_record"])), old["optimizer"]
    names, *_ = map(record.pop, ("names", "cfg", "preprocess"))
    if not old["shows_average"]:
        optimizer = _with_average_shown(graph, optimizer)
    return {
        "version": VERSION,
        "input_shape": graph.input_shape[1:],
        "nodes": [vars(node) for node in graph.nodes],
        "returned": graph.returned,
        "settings": _settings(old["_cfg"]),
        "record": record,
        "optimizer": optimizer,
        "updates": old.get("updates") or implied_updates(optimizer, record["step"]),
        "names": names,
        "changed_keys": {},
        "chosen_by_targets": False,
        **dict.fromkeys(("classes_in_settings", "task", "average")),
        **{
            key: old[f"_{key}"]
            for key in ("names_are_given", "has_learned", "file", "fits_classes")
        },
        **{key: old[key] for key in ("forwards", "backend")},
    }


def _with_average_shown(graph: SimpleNamespace, optimizer: dict[str, Array]) -> dict[str, Array]:
    """Puts the average into the layers of a network that was pickled in the middle of a run."""
    optimizer, seen = dict(optimizer), set()
    for node in graph.nodes:
        for name, parameter in named_parameters(node.layer):
            if (key := f"{node.name}.{name}.shadow") in optimizer and parameter not in seen:
                optimizer[key], parameter.value = parameter.value.copy(), optimizer[key]
            seen.add(parameter)
    return optimizer


def _settings(cfg: SimpleNamespace) -> dict[str, Any]:
    was_built = "python" in cfg.net.entries

    def entries(old: dict[str, SimpleNamespace], prefix: str) -> dict[str, Any]:
        return {
            key: vars(entry) | {"place": {"file": entry.place}}
            for key, entry in old.items()
            if not (was_built and OUTLINE_KEYS.fullmatch(prefix + key))
        }

    sections = [
        vars(section)
        | {"place": {"file": section.place}}
        | {k: entries(getattr(section, k), f"{n}." * (n >= 0)) for k in ("entries", "replaced")}
        for n, section in enumerate(cfg.sections, -1)
    ]
    text = None if was_built else "\n".join(vars(cfg)["_lines"])
    return {"name": cfg.name, "sections": sections, "text": text, "path": cfg.path}
