"""The commands that look into a network or write it out: init, export and bench."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nnet._support.errors import printable, warn
from nnet._support.files import write_text
from nnet._support.text import table
from nnet.backends import Cpu
from nnet.cli import options
from nnet.cli.console import precision_line, say
from nnet.formats.checkpoint import is_checkpoint
from nnet.learner.saving import save
from nnet.report.profile import (
    Timing,
    profile_inference,
    profile_training,
    random_batch,
)
from nnet.report.signals import signals
from nnet.training.loaders import measure_moments
from nnet.training.run_folder import json_line
from nnet.training.validation import check_source, loader_for

MOST_INSPECTED = 32  # images; every layer's output and gradient is kept at once


def init(
    model: options.Model,
    data: options.Data = None,
    weights: options.Weights = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Print the mean and variance of each layer's output and gradient on one batch."""
    learner = options.open_model(
        model,
        weights,
        settings,
        imports,
        seed=seed,
        threads=threads,
        device=device,
        precision=precision,
    )
    images = min(MOST_INSPECTED, -(-learner.recipe.batch // learner.recipe.subdivisions))
    location = data or learner.state.data or learner.named_data
    if location is None:
        x, labels = random_batch(learner, images)
    else:
        dataset = learner.open_data(location, learner.model.names)
        source = dataset.train or dataset.valid or ()
        check_source(learner, source)
        loader = loader_for(learner, source, images, seed=seed, workers=0)
        if learner.model.awaits_moments:
            measure_moments(learner, loader)
        batch = next(iter(loader))
        x, labels = batch.images, batch.targets
    say(f"{images} images of {printable(location or 'noise')}, in training mode")
    targets = None
    if learner.model.graph.heads:
        learner.check_trainable()
        targets = learner.task.targets.encode(labels, images)
    found, cells = signals(learner, learner.model.from_loader(x), targets), []
    for row, *pairs, flags in found:
        figures = [f"{pair[i]:.3e}" if pair else "n/a" for pair in pairs for i in (0, 1)]
        cells.append((row.number, row.kind, row.output, *figures, ", ".join(flags)))
    header = "", "layer", "output", "mean", "variance", "gradient mean", "gradient variance", ""
    print(table("><>>>>><", header, cells))
    if flagged := [signal for signal in found if signal.flags]:
        say(
            f"warning: {len(flagged)} of the layers are flagged, first {flagged[0].row.number}; "
            "batch norm, shortcuts or another activation would keep the signal's size"
        )


def export(
    model: options.Model,
    to: Annotated[
        str, Option(metavar="FILE", help="An .onnx, .weights, .cfg or .safetensors file.")
    ],
    slim: Annotated[
        bool, Option("--slim", help="Leave a checkpoint's optimizer state out.")
    ] = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Write a model in the format that the file's suffix names."""
    if precision == "int8":
        warn("int8 needs no conversion, so the weights stay float32; ask for it when you predict")
    elif precision == "mixed" and Path(to).suffix.lower() in (".onnx", ".weights"):
        warn(f"--precision has no effect on {printable(to)}, which holds float32")
    learner = options.open_model(
        model, weights, settings, imports, names, seed, precision=precision, slim=slim
    )
    if slim and is_checkpoint(to):
        learner.restart()
    save(learner, to)
    print(f"wrote {printable(to)}")
    beside = Path(to).with_suffix(".names")  # where loading these weights looks for them
    if Path(to).suffix.lower() == ".weights" and learner.model.names and not beside.exists():
        write_text(beside, "".join(f"{printable(name)}\n" for name in learner.model.names))
        print(f"wrote {printable(beside)}")


def bench(
    model: options.Model,
    inference: Annotated[bool, Option("--inference", help="Time predicting one image.")] = False,
    json: options.Json = False,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Time each layer and pass of a training step, and name the kernel that ran."""
    learner = options.open_model(
        model, None, settings, imports, threads=threads, device=device, precision=precision
    )
    inference = (
        inference
        or precision == "int8"
        or bool(learner.pretrained and not learner.model.graph.heads)
    )
    backend = learner.model.runner.backend
    peak = backend.peak_flops() if isinstance(backend, Cpu) else None
    say(backend.describe() + (f", peak {peak / 1e9:.0f} GFLOP/s" if peak else ""))
    compiler = learner.model.runner.compiler_for(training=not inference)
    say(precision_line(compiler))
    profile = (profile_inference if inference else profile_training)(learner)

    def rates(seconds: float, flops: int) -> dict[str, Any]:
        speed = flops / seconds
        return {"ms": seconds * 1e3, "gflops": speed / 1e9, "share_of_peak": peak and speed / peak}

    # Subdivisions repeat each operation, and batch norm has several small ones: add them up.
    groups: defaultdict[tuple[Any, ...], list[Timing]] = defaultdict(list)
    for timing in profile.timings:
        groups[timing.layer, timing.kind, timing.direction, timing.kernel, timing.precision].append(
            timing
        )
    rows = [
        dict(zip(("layer", "kind", "pass", "kernel", "precision"), key, strict=True))
        | {"tasks": max(timing.tasks for timing in group)}
        | rates(sum(timing.seconds for timing in group), sum(timing.flops for timing in group))
        for key, group in groups.items()
    ]
    total = rates(profile.seconds, profile.flops)
    if json:
        machine = {"device": backend.describe(), "peak_gflops": peak and peak / 1e9}
        machine["precision"] = compiler.precision
        print(json_line(machine | total | {"layers": rows}))
        return

    def figures(row: dict[str, Any]) -> tuple[str, ...]:
        forms = {"ms": ".3f", "gflops": ".0f", "share_of_peak": ".0%"}
        return tuple(format(row[key], form) if row[key] else "" for key, form in forms.items())

    named = "layer", "kind", "pass", "kernel", "precision", "tasks"
    cells = [(*("" if row[k] is None else row[k] for k in named), *figures(row)) for row in rows]
    header = "", "layer", "pass", "kernel", "precision", "tasks", "ms", "GFLOP/s", "of peak"
    print(table("><<<<>>>>", header, [*cells, ("", "total", "", "", "", "", *figures(total))]))
