"""The options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from nnet.backends import keep_to
from nnet.cli.console import say
from nnet.learner.learner import Learner
from nnet.learner.loading import Request, import_layers

Model = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A cfg, a shipped cfg's name, a checkpoint, hf:OWNER/NAME or such a model's folder.",
    ),
]
Cfg = Annotated[str, Argument(metavar="CFG", help="A cfg, or a shipped cfg's name.")]
Task = Annotated[
    str | None,
    Option(
        metavar="T",
        help="classify, multilabel, regress, segment or detect, if the data leaves doubt.",
    ),
]
Out = Annotated[str | None, Option(metavar="DIR", help="Default: a new folder under runs/.")]
Data = Annotated[str | None, Option(metavar="D", help="A data set's name, file or folder.")]
Weights = Annotated[
    str | None,
    Option(metavar="W", help="A .weights file, a checkpoint, or a ResNet: FILE or hf:OWNER/NAME."),
]
Names = Annotated[str | None, Option(metavar="FILE", help="Class names, one on each line.")]
Seed = Annotated[int, Option(metavar="N", help="For initial weights, order and augmentation.")]
Threads = Annotated[int | None, Option(metavar="N", help="Default: the cores that may be used.")]
Device = Annotated[str, Option(metavar="cpu|cuda[:N]", help="Where to compute.")]
Precision = Annotated[
    str | None,
    Option(
        metavar="float32|mixed|int8",
        help="16 or 8 bits wherever they are faster. int8 only predicts.",
    ),
]
FitClasses = Annotated[
    bool,
    Option("--fit-classes", help="Resize the last layer, or each head, to the data's classes."),
]
Freeze = Annotated[
    str | None, Option(metavar="N|backbone", help="Hold the first N layers as they are.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a [net] key or LAYER.KEY. Repeatable."),
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import a module that registers layers. Repeatable."),
]


def pairs_of(
    settings: list[str] | None, freeze: str | None = None, task: str | None = None
) -> dict[str, str]:
    pairs = {key: value for key, _, value in (setting.partition("=") for setting in settings or ())}
    return pairs | {
        key: value for key, value in (("freeze", freeze), ("task", task)) if value is not None
    }


def open_model(
    model: str,
    weights: str | None,
    settings: list[str] | None,
    imports: list[str] | None,
    names: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
    fit_classes: bool = False,
    freeze: str | None = None,
    precision: str | None = None,
    slim: bool = False,
    task: str | None = None,
) -> Learner:
    keep_to(device)
    import_layers(imports or ())
    pairs = pairs_of(settings, freeze, task)
    return Request(
        model,
        weights,
        pairs,
        seed,
        threads,
        device,
        names,
        fit_classes,
        precision=precision,
        slim=slim,
    ).load()


def warn_if_untrained(learner: Learner, weights: str | None) -> None:
    if learner.settings.path and not weights:
        say(f"warning: {learner.settings.name} has random weights; give --weights, or a checkpoint")
