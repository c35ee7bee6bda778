"""What a family is given, and what it returns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nnet._support.errors import Error, printable, whole_number
from nnet.models.families.parts import Parts

# Arguments of timm's that change nothing in a trained network's output, or that are read elsewhere.
HARMLESS = (
    "drop_rate", "drop_path_rate", "drop_block_rate", "pos_drop_rate", "patch_drop_rate",
    "proj_drop_rate", "attn_drop_rate", "zero_init_last", "weight_init", "head_init_scale",
    "bn_momentum", "dynamic_img_size", "num_classes", "in_chans",
)  # fmt: skip


@dataclass(frozen=True)
class Config:
    """A config.json, as timm or transformers writes it."""

    values: Mapping[str, Any]

    @property
    def library(self) -> str:
        return "timm" if "architecture" in self.values else "transformers"

    @property
    def architecture(self) -> str:
        return str(self.values.get("architecture") or self.values["model_type"])

    @property
    def timm_arguments(self) -> Mapping[str, Any]:
        return self.values.get("model_args") or {}

    @property
    def classes(self) -> int:
        """The number that its last layer scores, or 0 if it has no such layer."""
        if self.library == "timm":
            usual = self.values.get("pretrained_cfg", {}).get("num_classes", 1000)
            stated = self.timm_arguments.get("num_classes", self.values.get("num_classes", usual))
            return whole_number("num_classes", stated, 0)
        (kind, *_) = self.values.get("architectures") or ["Model"]
        if not kind.endswith(("ForImageClassification", "Model", "Backbone")):
            raise self.refusal("architectures", kind)
        has_head = kind.endswith("ForImageClassification")
        return (
            len(self.values.get("id2label") or range(self.values.get("num_labels", 2))) * has_head
        )

    def arguments(self, **defaults: Any) -> dict[str, Any]:
        """The config's value for each of these. timm's may have no others that matter."""
        if self.library == "transformers":
            return {key: self.values.get(key, default) for key, default in defaults.items()}
        pooling = {key: value for key, value in self.values.items() if key == "global_pool"}
        given = pooling | dict(self.timm_arguments)
        for key, value in given.items():
            if key not in (*defaults, *HARMLESS) and (key, value) != ("global_pool", "avg"):
                raise self.refusal(key, value)
        return {key: given.get(key, default) for key, default in defaults.items()}

    def choice(self, key: str, value: Any, implemented: Collection[Any]) -> Any:
        if value not in list(implemented):
            raise self.refusal(key, value)
        return value

    def activation(self, name: str) -> str:
        """nnet's name for a `hidden_act` of transformers'."""
        names = {"gelu": "gelu_exact", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}
        names |= {"relu": "relu", "silu": "swish", "swish": "swish"}
        return names[self.choice("hidden_act", name, names)]

    def refusal(self, key: str, value: Any) -> Error:
        variant = f"{self.architecture} with {key}={value}"
        return Error(f"nnet does not implement {printable(variant)}")


class Ends(NamedTuple):
    """What a family's layers give."""

    maps: Sequence[Any]  # the last of each stride, largest first; or a transformer's tokens
    embedding: Any
    logits: Any  # None if it has no classifier


Build = Callable[[Parts, Config, Any], Ends]


class Family(NamedTuple):
    title: str
    library: str
    pattern: str  # of the architectures that it implements
    learning_rate: float  # at which AdamW fine-tunes it well
    build: Build


FAMILIES: list[Family] = []


def family(
    title: str, library: str, pattern: str, learning_rate: float
) -> Callable[[Build], Build]:
    def enter(build: Build) -> Build:
        FAMILIES.append(Family(title, library, pattern, learning_rate, build))
        return build

    return enter
