"""Checkpoints: safetensors files whose metadata describes the network and its run.

docs/formats.md gives the layout. A change to it needs a new VERSION, and a way to read the old.
"""

import json
import os
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nnet._support.arrays import Array, assign, on_host
from nnet._support.errors import (
    Error,
    InputWarning,
    OutputError,
    file_errors,
    located,
    printable,
    whole_number,
)
from nnet._support.files import PathLike, replacing
from nnet._support.limits import check_memory
from nnet._support.settings import Settings
from nnet._support.stowing import stowed
from nnet.formats.cfg.text import parse_cfg
from nnet.formats.stored_graph import GraphReader, GraphWriter
from nnet.ir.parameter import value_of
from nnet.models.graph import Graph
from nnet.recipes.progress import RunRecord

VERSION = 4
STOWED_SIZE = 1 << 22  # bytes; a larger checkpoint's optimizer state waits in a temporary file
METADATA_KEY = "nnet"  # a single key, since safetensors does not keep the order of several
DAMAGE = (
    SafetensorError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError,
    ValueError,
)  # fmt: skip


# Versions 1 and 2 gave a network built in Python a cfg, which only described it and had this key.
OUTLINE_KEY = "python"


@dataclass
class Checkpoint:
    graph: Graph
    record: RunRecord
    optimizer: dict[str, Array]  # by names such as "0.convolutional.weight.velocity"
    updates: dict[str, int]  # of each parameter, by Adam
    names: list[str] | None = None
    preprocess: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    cfg: str | None = None  # a network built in Python has none
    settings: dict[str, str] = field(default_factory=dict)  # but has these instead

    def __post_init__(self) -> None:
        self.learning = self.graph.learning  # as it was saved, before the settings have their say
        texts = [self.cfg or "", self.task or "", *(self.names or ()), *self.settings.values()]
        has_right_kinds = isinstance(self.names, list | None) and isinstance(self.preprocess, dict)
        if not (has_right_kinds and all(isinstance(text, str) for text in texts)):
            raise TypeError("a value in its record is of the wrong kind")


DESCRIPTION = (
    "names",
    "preprocess",
    "task",
    "cfg",
    "settings",
)  # these fields are stored as they are


def settings_in(checkpoint: Checkpoint, path: PathLike) -> Settings:
    """The settings that a checkpoint was saved with."""
    settings = _stored_settings(checkpoint, path)
    if checkpoint.preprocess.get("resize") == "cover":  # a classifier once ignored these
        for key in ("letter_box", "resize"):
            if (entry := settings.net.entries.get(key)) and entry.value not in ("0", "cover"):
                settings.net.override(key, None, entry.place)
    return settings


def _stored_settings(checkpoint: Checkpoint, path: PathLike) -> Settings:
    name, keys = f"{os.fspath(path)} (its cfg)", checkpoint.settings
    if checkpoint.cfg is not None:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # given at the time
            settings = parse_cfg(checkpoint.cfg, name)
        if max(node.section for node in checkpoint.graph.nodes) >= len(settings.layers):
            raise Error(
                f"{printable(path)}: this checkpoint is damaged (its cfg lacks some layers)"
            )
        if (keys := settings.keys()).pop(OUTLINE_KEY, "") != "1":
            return settings
    settings = Settings.for_layers(printable(path), checkpoint.graph.kinds)
    for key, value in keys.items():
        settings.store(key, value)
    return settings


def implied_updates(optimizer: dict[str, Array], step: int) -> dict[str, int]:
    """Each parameter's updates, which version 1 did not count. Adam's state is zero without any."""
    return {
        name.removesuffix(".energy"): step
        for name, array in optimizer.items()
        if name.endswith(".energy") and array.any()
    }


def is_checkpoint(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".safetensors"


def is_nnets(path: PathLike) -> bool:
    """Whether a safetensors file is a checkpoint. One that cannot be read counts as one."""
    with suppress(OSError, SafetensorError), safe_open(path, framework="np") as file:
        return METADATA_KEY in (file.metadata() or {})
    return True


def check_savable(graph: Graph) -> None:
    GraphWriter().graph(graph)


def write_checkpoint(path: PathLike, checkpoint: Checkpoint) -> None:
    parameters = checkpoint.graph.parameters()
    arrays = {name: value_of(parameter) for name, parameter in parameters.items()}
    arrays |= {f"optimizer.{name}": array for name, array in checkpoint.optimizer.items()}
    graph = GraphWriter().graph(checkpoint.graph)
    metadata = {"version": VERSION, "graph": graph, "updates": checkpoint.updates}
    metadata |= {key: getattr(checkpoint, key) for key in DESCRIPTION} | asdict(checkpoint.record)
    with replacing(path) as temporary:
        temporary.touch()  # safetensors would make a file that only its owner may read
        mode = temporary.stat().st_mode
        try:
            save_file(
                {name: on_host(array) for name, array in arrays.items()},
                temporary,
                {METADATA_KEY: json.dumps(metadata, default=lambda number: number.item())},
            )
        except SafetensorError as error:
            raise OutputError(f"{printable(path)}: cannot write it: {error}") from error
        temporary.chmod(mode)


def read_checkpoint(path: PathLike, slim: bool = False) -> Checkpoint:
    """If `slim`, it leaves out the optimizer's state."""
    with file_errors(path, "read it"), Path(path).open("rb"), located(printable(path)):
        try:
            with safe_open(path, framework="np") as file:
                if METADATA_KEY not in (file.metadata() or {}):
                    raise Error(
                        "this safetensors file is not an nnet checkpoint; give its folder if that "
                        "has a config.json, or a ResNet's with its cfg: resnet18 --weights FILE"
                    )
                check_memory(size := Path(path).stat().st_size, "this checkpoint")
                return _read(json.loads(file.metadata()[METADATA_KEY]), file, size, slim)
        except DAMAGE as error:
            cause = printable(str(error))
            raise Error(f"this checkpoint is damaged or cut short ({cause})") from error


def _read(metadata: dict[str, Any], file: Any, size: int, slim: bool) -> Checkpoint:
    version, description = metadata.pop("version"), metadata.pop("graph")
    if version not in range(1, VERSION + 1):
        raise Error(
            f"its format is version {printable(str(version))}, and this nnet reads up to "
            f"{VERSION}; upgrade nnet"
        )
    updates = None if version == 1 else metadata.pop("updates")
    described = {key: metadata.pop(key) for key in DESCRIPTION if key in metadata}
    record = RunRecord(**metadata)
    record.check()
    graph, parameters = GraphReader(size // 4).graph(description, record.seed)
    for name, parameter in parameters.items():
        parameter.value = file.get_tensor(name)
    names = [] if slim else [name for name in file.keys() if name.startswith("optimizer.")]  # noqa: SIM118 (it is not a mapping)
    arrays = (
        stowed(names, file.get_tensor)
        if names and size > STOWED_SIZE
        else {name: file.get_tensor(name) for name in names}
    )
    optimizer = {name.removeprefix("optimizer."): array for name, array in arrays.items()}
    if updates is None:
        updates = implied_updates(optimizer, record.step)
    for name, count in updates.items():
        whole_number(f"the updates of {printable(name)}", count, 0, record.step)
    return Checkpoint(graph, record, optimizer, updates, **described)


def check_same_parameters(source: Graph, target: Graph) -> None:
    theirs, ours = source.parameters(), target.parameters()
    for name in theirs | ours:
        have, need = (side[name].shape if name in side else "none" for side in (theirs, ours))
        if have != need:
            raise Error(
                f"it does not fit this network: for {printable(name)} it has {have}, where the "
                f"network has {need}; use the cfg that it was trained with"
            )


def copy_parameters(source: Graph, target: Graph) -> None:
    """Copies all parameters by name or, if the two networks differ, none."""
    check_same_parameters(source, target)
    theirs = source.parameters()
    for name, parameter in target.parameters().items():
        assign(value_of(parameter), value_of(theirs[name]))
