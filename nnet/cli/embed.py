"""The embed command."""

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from nnet._support.errors import Error, printable
from nnet._support.files import replacing
from nnet.cli import options
from nnet.cli.console import say, show
from nnet.cli.inputs import files_in
from nnet.data.sources import Files
from nnet.training.validation import loader_for


def embed(
    model: options.Model,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, folders, or .txt lists.")
    ],
    to: Annotated[
        str, Option(metavar="FILE", help="An .npz file, for the arrays files and embeddings.")
    ],
    weights: options.Weights = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Write a row of numbers for each image, to search, cluster or learn from."""
    _check_may_write(Path(to))
    learner = options.open_model(
        model,
        weights,
        settings,
        imports,
        seed=seed,
        threads=threads,
        device=device,
        precision=precision,
        slim=True,
    )
    options.warn_if_untrained(learner, weights)
    if len(learner.model.input_shape) != 3:
        raise Error(f"{printable(model)}: its input is no image")
    skips = learner.recipe.data.damaged == "skip"
    files = [file for name in inputs for file in files_in(name, (), skips)]
    plain = {"boxes": False, "masks": False, "sampler": "sequential", "epochs": 1}
    with replacing(to) as temporary:  # first, so that a folder that cannot take it costs no work
        with loader_for(
            learner, Files.unlabelled(files), learner.model.predicted_at_once, **plain
        ) as loader:
            parts = [(batch.indices, learner.model.embed(batch.images)) for batch in loader]
        indices, embeddings = map(np.concatenate, zip(*parts, strict=True))
        with temporary.open("wb") as file:
            np.savez(file, files=np.array(files)[indices], embeddings=embeddings)
    if loader.skipped:
        say(f"skipped {len(loader.skipped):,} damaged of {len(files):,}")
    show(
        f"wrote {len(embeddings):,} embeddings of {embeddings.shape[1]:,} numbers to "
        f"{printable(to)}"
    )


def _check_may_write(path: Path) -> None:
    """It replaces earlier embeddings, and never other arrays, such as a data set's."""
    if path.suffix.lower() != ".npz":
        raise Error(f"{printable(path)}: the name must end in .npz")
    if not path.exists():
        return
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if "embeddings.npy" in archive.namelist():
            return
    raise Error(f"{printable(path)}: it holds something else than embeddings; choose another name")
