"""Opens the pickles of the first release, which name classes that have since moved or gone."""

import sys
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from nnet import layers
from nnet._support import errors
from nnet._support.arrays import Array
from nnet._support.settings import AS_BUILT_KEYS
from nnet.formats.checkpoint import OUTLINE_KEY, implied_updates
from nnet.layers.base import named_parameters
from nnet.learner.pickles import VERSION
from nnet.learner.saving import STORED_TRAINED

GONE = {
    "nnet.engine.graph": ("Graph", "Node"),
    "nnet.formats.cfg.syntax": ("Cfg", "Section", "Entry"),
    "nnet.formats.checkpoint": ("Record",),
    "nnet.operations": ("Window", "UpdateRule"),
}
# The public names that each module held.
MOVED = {
    "nnet.building": ("build",),
    "nnet.data.loader": ("Batch",),
    "nnet.layers.base": ("Layer", "register"),
    "nnet.loading": ("load",),
}
MOVED_LAYERS = (
    "batchnorm",
    "crop",
    "detection",
    "local",
    "normalization",
    "parameter",
    "region",
    "reorg",
    "yolo",
)


def install_old_names(public: Mapping[str, object]) -> None:
    """Lets pickle find each old name. A class that has gone is read as a holder of attributes."""
    for module, names in (GONE | MOVED).items():
        found = vars(sys.modules.setdefault(module, ModuleType(module)))
        found.update({name: SimpleNamespace if module in GONE else public[name] for name in names})
    sys.modules.update({f"nnet.layers.{name}": layers for name in MOVED_LAYERS})
    sys.modules["nnet.errors"] = errors


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """A Network's state in the form of pickles.py."""
    graph, record, optimizer = old["_graph"], dict(vars(old["_record"])), old["optimizer"]
    names, *_ = map(record.pop, ("names", "cfg", "preprocess"))
    stretched = _take_out_stretch(old["_cfg"].net)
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
        "changed_keys": stretched,
        "chosen_by_targets": False,
        **dict.fromkeys(("fitted_classes", "task", "average")),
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
            if (
                key := f"{node.name}.{name}.{STORED_TRAINED}"
            ) in optimizer and parameter not in seen:
                optimizer[key], parameter.value = parameter.value.copy(), optimizer[key]
            seen.add(parameter)
    return optimizer


def _settings(cfg: SimpleNamespace) -> dict[str, Any]:
    was_built, as_built = bool(cfg.net.entries.pop(OUTLINE_KEY, None)), {}

    def plain(entries: dict[str, SimpleNamespace]) -> dict[str, Any]:
        return {key: vars(e) | {"place": {"file": e.place}} for key, e in entries.items()}

    sections = []
    for number, section in enumerate(cfg.sections, -1):
        for key in list(section.entries):
            if was_built and AS_BUILT_KEYS.fullmatch(name := f"{number}." * (number >= 0) + key):
                as_built[name] = section.entries.pop(key).value
        both = {"entries": plain(section.entries), "replaced": plain(section.replaced)}
        sections.append(vars(section) | {"place": {"file": section.place}} | both)
    text = None if was_built else "\n".join(vars(cfg)["_lines"])
    return {
        "name": cfg.name,
        "sections": sections,
        "text": text,
        "path": cfg.path,
        "as_built": as_built,
    }


def _take_out_stretch(net: SimpleNamespace) -> dict[str, str]:
    """Puts the file's own burn_in and steps back, and returns those that a run had stretched."""
    stretched = {}
    for key in ("burn_in", "steps"):
        if key in net.replaced and net.replaced[key].place == net.entries[key].place:
            stretched[key], net.entries[key] = net.entries[key].value, net.replaced.pop(key)
    return stretched
