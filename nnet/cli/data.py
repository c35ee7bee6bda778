"""The commands that look after data: check, pack and fetch."""

import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated

from typer import Argument, Option

from nnet._support.errors import Error, InputWarning, printable, warn
from nnet._support.files import read_names
from nnet._support.text import table
from nnet._support.threads import cpu_budget
from nnet.cli import options
from nnet.cli.account import audit_lines, reading_lines
from nnet.cli.console import say
from nnet.data import Dataset, fetching, open_data
from nnet.data.audit import Audit
from nnet.data.copies import copy_groups
from nnet.data.counting import class_counts
from nnet.data.dataset import account_of, splits_of
from nnet.data.likeness import alike_groups
from nnet.data.packing import Packer
from nnet.data.survey import Survey
from nnet.learner.learner import Learner
from nnet.models.summary import layer_table
from nnet.training.preflight import Estimate, Preflight, estimate, warn_of_pixels


def check(
    cfg: options.Model,
    data: options.Data = None,
    task: options.Task = None,
    fit_classes: options.FitClasses = False,
    freeze: options.Freeze = None,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Read every file of a run, list all faults, and estimate its time and memory."""
    preflight, learner = Preflight(), None
    with preflight.noting():
        learner = options.open_model(
            cfg,
            weights,
            settings,
            imports,
            names,
            seed,
            threads,
            device,
            fit_classes,
            freeze,
            precision=precision,
            task=task,
        )
    if learner:
        location = data or learner.named_data or learner.state.data
    else:
        with preflight.noting(), warnings.catch_warnings(action="ignore", category=InputWarning):
            data = preflight.mend_cfg(cfg, data)
        location = data
    dataset = preflight.open(learner, location) if location else None
    if learner:
        print(layer_table(learner.model.graph))
    found = _read(preflight, learner, dataset, cpu_budget(threads).threads) if dataset else None
    if learner and not location:
        say("the cfg names no data; pass --data to check that too")
    if learner and not learner.pretrained:  # which has no recipe until it has data
        with preflight.noting():
            decoded = found.decoded_bytes if found and not found.faults else None
            _print_estimate(estimate(learner, dataset, decoded))
    faults = list(dict.fromkeys(map(str, preflight.faults)))
    print("\n" + ("\n".join(faults) or "no faults"), flush=True)
    if faults:
        raise Error(f"found {len(faults):,} fault{'s' * (len(faults) > 1)}, the first: {faults[0]}")


def _read(preflight: Preflight, learner: Learner | None, dataset: Dataset, threads: int) -> Survey:
    print(f"\ndata: {printable(dataset.location or '')} ({dataset.layout})")
    print(f"validation: {dataset.validation}")
    print(*reading_lines(dataset), sep="\n")
    print(_class_table(dataset), flush=True)
    found = preflight.read(learner, dataset, threads)
    for dtype, (low, high) in found.extremes.items():
        print(f"pixels: {dtype}, from {low:g} to {high:g}")
    if learner:
        warn_of_pixels(found, learner.model.preprocess.pixel_range, learner.model.input_shape[-1])
    copies = copy_groups(list((splits := splits_of(dataset)).values()))
    audit = Audit(splits, copies, alike_groups(found.thumbnails, copies))
    print(*audit_lines(audit), sep="\n", flush=True)
    found.thumbnails.clear()  # a run would not have them in its memory
    return found


def _class_table(dataset: Dataset) -> str:
    sources = splits_of(dataset)
    kind = account_of(dataset).targets
    each = {split: class_counts(source, kind) for split, source in sources.items()}
    counts = {split: own for split, own in each.items() if own is not None}
    names: Sequence[str] = dataset.names or ()
    rows: list[Sequence[object]] = []
    for number in sorted(set(range(len(names))).union(*counts.values())):
        name = printable(names[number]) if 0 <= number < len(names) else ""
        rows.append((number, name, *(f"{own.get(number, 0):,}" for own in counts.values())))
        if number not in counts.get("train", [number]):
            warn(f"class {name or number} has no training images")
    rows.append(("", "total", *(f"{sum(own.values()):,}" for own in counts.values())))
    if kind != "classes":
        rows[-1:] = [("", "all boxes", *rows[-1][2:])] if kind == "boxes" else []
        rows.append(("", "images", *(f"{len(source):,}" for source in sources.values())))
    return table("><" + ">" * len(counts), ("", "class", *counts), rows)


def _print_estimate(cost: Estimate) -> None:
    def megabytes(count: int) -> str:
        return f"{count / 2**20:,.0f} MB"

    print()
    for kind, memory in (("memory", cost.memory), ("GPU memory", cost.gpu_memory)):
        parts = ", ".join(f"{use} {megabytes(n)}" for use, n in memory.items() if n >= 2**20)
        if memory:
            print(
                f"expected {kind}: {megabytes(sum(memory.values()))}" + f" ({parts})" * bool(parts)
            )
    if cost.step_seconds is None:
        raise Error(
            f"the run needs more than the {megabytes(cost.machine_bytes)} that are available; use "
            "more subdivisions, or a smaller input"
        )
    whole = f"{timedelta(seconds=round(min(cost.seconds, 1e12)))} for {cost.steps:,} steps, at "
    print(f"expected time: {whole * bool(cost.steps)}{cost.step_seconds * 1e3:,.1f} ms a step")


def pack(
    data: Annotated[str, Argument(metavar="D", help="A data set's name, file or folder.")],
    to: Annotated[str, Option(metavar="DIR", help="A new or empty folder.")],
    size: Annotated[
        int | None, Option(min=1, metavar="N", help="Shrink longer short sides to this.")
    ] = None,
    quality: Annotated[int, Option(min=1, max=100, metavar="Q", help="Of shrunk JPEGs.")] = 90,
    skip_damaged: Annotated[
        bool, Option("--skip-damaged", help="Leave out images that cannot be read.")
    ] = False,
    names: options.Names = None,
    threads: options.Threads = None,
) -> None:
    """Write a data set as TFRecord shards with DALI's indexes."""
    packer = Packer(cpu_budget(threads).threads, size, quality, skip_damaged)
    dataset = open_data(data, read_names(names) if names else None)
    if (kind := account_of(dataset).targets) not in ("classes", "boxes"):
        raise Error(f"{printable(data)}: it has {kind}, and only images with one class are packed")
    counts = packer.pack(dataset, to)
    written = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    skipped = f", and skipped {len(packer.skipped):,}" * bool(packer.skipped)
    print(f"wrote {written} images to {printable(to)}{skipped}")


def fetch(
    name: Annotated[str, Argument(metavar="NAME", help="mnist, fashion-mnist or cifar-10.")],
    to: Annotated[str | None, Option(metavar="DIR", help="Default: the user's cache.")] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="Another folder that holds the same files.")
    ] = None,
) -> None:
    """Download a public data set, verify it, and print its folder."""
    print(printable(fetching.fetch(name, to, mirror)))
