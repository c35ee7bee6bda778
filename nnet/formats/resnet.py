"""ResNets saved from PyTorch, as safetensors with timm's and torchvision's names."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from nnet._support.arrays import Array, assign
from nnet._support.errors import Error, Place, file_errors, located, printable, warn
from nnet._support.files import PathLike
from nnet._support.settings import Section
from nnet.formats.checkpoint import is_checkpoint, is_nnets
from nnet.formats.hub import CONFIG, WEIGHTS, Repository, is_on_hub
from nnet.formats.published import read_json_object, understanding_config
from nnet.ir.parameter import value_of
from nnet.layers import Parameter
from nnet.models.families import family_of
from nnet.models.families.base import Config
from nnet.models.families.resnet import timm_arguments, timm_resnet
from nnet.models.graph import Graph

FIRST = "conv1.weight"
IMAGENET = {"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}
THEIR_NAMES = {"scale": "weight", "mean": "running_mean", "variance": "running_var"}


@dataclass(frozen=True)
class ResNet:
    name: str
    arrays: dict[str, Array]
    keys: dict[str, str]  # of a cfg, for the preprocessing that its makers state

    @property
    def classes(self) -> int:
        return len(self.arrays.get("fc.weight", ()))

    def set_preprocessing(self, net: Section) -> None:
        """What is set by hand goes first; then the weights' own, the cfg's, and ImageNet's."""
        usual = {} if net.entries.keys() & {"normalize", "mean", "std"} else IMAGENET
        for key, value in (usual | self.keys).items():
            if not net.is_overridden(key):
                net.override(key, value, Place(self.name))

    def fill(self, graph: Graph) -> None:
        """A block's layers come in the graph before its projection. All fit, or none is changed."""
        ours = [node for node in graph.nodes if node.layer.parameters]
        theirs, pairs = list(self._modules()), list[tuple[Parameter, Array]]()
        if len(theirs) != (needed := len(ours) - (not self.classes)):
            raise self._misfit(
                f"it has {len(theirs)} layers with weights, and the network {needed}"
            )
        unused = {k: v for k, v in self.arrays.items() if not k.endswith(".num_batches_tracked")}
        for node, module in zip(ours, theirs, strict=False):
            for key, parameter in node.layer.parameters.items():
                name = f"{module}.{THEIR_NAMES.get(key, key)}"
                array = unused.pop(name, np.zeros(0))
                array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
                if array.shape not in (parameter.shape, parameter.shape[2:] * (module == "fc")):
                    raise self._misfit(
                        f"its {name} is {array.shape}, and {node.name}.{key} is {parameter.shape}",
                        module == "fc",
                    )
                pairs.append((parameter, array))
        if unused:
            raise Error(
                f"{printable(self.name)}: the network has no place for {printable(min(unused))}"
            )
        for parameter, array in pairs:
            assign(value_of(parameter), array.astype(np.float32))
        if not self.classes:
            warn(f"{printable(self.name)}: it has no last layer, so that starts afresh")

    def _modules(self) -> Iterator[str]:
        def order(module: str) -> tuple[object, ...]:
            """As they run: conv1 before bn1, and a block's downsample last."""
            numbers = [int(number) for number in re.findall(r"[0-9]+", module)]
            stage = module.startswith("layer") + 2 * (module == "fc")
            return stage, numbers[:2], "downsample" in module, numbers, "bn" in module

        yield from sorted({name.rpartition(".")[0] for name in self.arrays}, key=order)

    def _misfit(self, why: str, is_last: bool = False) -> Error:
        fix = "use the cfg of its depth, such as resnet18 or resnet50"
        fix = "add --fit-classes" if is_last else fix
        return Error(f"{printable(self.name)}: {printable(why)}; {fix}")


def is_resnet(weights: PathLike) -> bool:
    return is_on_hub(weights) or (is_checkpoint(weights) and not is_nnets(weights))


def open_resnet(weights: PathLike) -> ResNet:
    name = os.fspath(weights)
    with located(printable(name)):
        repository = Repository(name if is_on_hub(name) else str(Path(name).parent))
        stated = read_json_object(config) if (config := repository.file(CONFIG)) else {}
        with understanding_config():
            _check_is_plain(stated)
            keys = _stated_keys(stated.get("pretrained_cfg", {}))
        path = repository.needed_file(WEIGHTS) if is_on_hub(name) else Path(name)
    try:
        with file_errors(path, "read it"):
            arrays = load_file(path)
    except (SafetensorError, TypeError, AttributeError) as error:
        raise Error(f"{printable(name)}: cannot read it ({error}); save it as float32") from None
    # Wrappers such as DataParallel put their own name in front.
    prefixes = [key.removesuffix(FIRST) for key in arrays if key.endswith(FIRST)]
    prefix = min(prefixes, key=len, default=None)
    if prefix is None or f"{prefix}layer1.0.{FIRST}" not in arrays:
        raise Error(
            f"{printable(name)}: this is no nnet checkpoint, and no ResNet with timm's or "
            "torchvision's names"
        )
    own = {
        key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
    }
    if len({key.rpartition(".")[0] for key in own if key.startswith("fc.")}) == 1:
        own = {re.sub(r"^fc\.[0-9]+\.", "fc.", k): v for k, v in own.items()}  # as after a dropout
    return ResNet(name, own, keys)


def _check_is_plain(stated: dict[str, Any]) -> None:
    """Other networks, such as timm's resnetaa50, have a ResNet's very tensors."""
    if stated.keys() & {"architecture", "model_type"}:
        if family_of(config := Config(stated)).build is not timm_resnet:
            raise Error(
                f"it is {config.library}'s {printable(config.architecture)}, which needs no cfg; "
                "give it as the model, and not as weights"
            )
        timm_arguments(config)


def _stated_keys(stated: dict[str, Any]) -> dict[str, str]:
    """The preprocessing that timm's config states, as keys of a cfg."""
    keys = {key: ",".join(map(str, stated[key])) for key in IMAGENET if key in stated}
    if "interpolation" in stated:
        keys |= {"antialias": "1", "bicubic": str(int(stated["interpolation"] == "bicubic"))}
    return keys | ({"crop_fraction": str(stated["crop_pct"])} if "crop_pct" in stated else {})
