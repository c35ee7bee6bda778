"""What a release made public keeps working. surface.txt gains lines, and never loses one."""

import inspect
import re
import tomllib
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
import typer

import nnet
from nnet._support.settings import ALIASES
from nnet.cli import app
from nnet.compiled import Compiled
from nnet.formats.cfg.sections import PYTHON_ONLY
from nnet.ir.activations import ACTIVATIONS
from nnet.layers.darknet.channel_shares import ACROSS_CHANNELS
from nnet.layers.layer import KINDS, is_nnets_own
from nnet.recipes.schedule import POLICIES
from nnet.tasks.base import TASKS
from tests.helpers import ROOT, sections_with_every_key

MADE_BY_NNET = (
    nnet.Network,
    nnet.Pass,
    Compiled,
    nnet.Progress,
    nnet.Context,
    nnet.data.Batch,
    nnet.optim.Optimizer,
    nnet.Interrupted,
    nnet.Error,
    nnet.TrainingError,
)


def arguments(name, function):
    """Each with its place and its default, so that new ones can only follow or be keywords."""
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name != "self" and not argument.name.startswith("_"):
            where = "keyword" if argument.kind is argument.KEYWORD_ONLY else place
            yield f"{name}({where}: {argument.replace(annotation=argument.empty)})"


def python_names():
    pytest.importorskip("sklearn")
    things = {"nnet.NetClassifier": nnet.NetClassifier, "nnet.compile()": Compiled}
    things |= {"nnet.compile": nnet.compile, "nnet.NetRegressor": nnet.NetRegressor}
    for module in (nnet, nnet.layers, nnet.data, nnet.optim, nnet.ops, nnet.losses):
        things |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, thing in things.items():
        yield name
        if inspect.isfunction(thing):
            yield from arguments(name, thing)
        elif inspect.isclass(thing):
            if inspect.isfunction(thing.__init__) and thing not in MADE_BY_NNET:
                yield from arguments(name, thing.__init__)
            yield from members(name, thing)


def members(name, kind):
    own = {field.name: None for field in fields(kind)} if is_dataclass(kind) else {}
    is_built_in_layer = issubclass(kind, nnet.Layer) and kind.kind
    for base in () if is_built_in_layer else reversed(kind.__mro__):
        own |= vars(base) if base.__module__.startswith("nnet") else {}
    for member, value in own.items():
        if not member.startswith(("_", "set_fit_", "set_predict_", "set_score_")):
            yield f"{name}.{member}"
            yield from arguments(f"{name}.{member}", value) if inspect.isfunction(value) else ()


def flags(run):
    for command in typer.main.get_command(app).commands:
        yield f"nnet {command}"
        for line in re.findall(r"^ +(-.*?)(?:  |$)", run(command, "--help").out, re.M):
            yield from (f"nnet {command} {flag}" for flag in re.findall(r"(?<!\S)-[\w-]+", line))


def cfg_words():
    sections = sections_with_every_key()
    yield from (f"[{section.kind}] {key}" for section in sections for key in section.asked)
    yield from (f"[{kind}]" for kind in (*ALIASES, *(section.kind for section in sections)))
    yield from (f"activation={name}" for name in (*ACTIVATIONS, *ACROSS_CHANNELS))
    yield from (f"task={name}" for name in TASKS)
    own = {kind for kind, layer in KINDS.items() if is_nnets_own(layer)}
    yield from (f"[{kind}]" for kind in own - {"standardize", *PYTHON_ONLY})
    yield from (f"policy={name}" for name in POLICIES)


def extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extra in project["optional-dependencies"].keys() - {"test", "lint", "nvrtc"}:
        yield f"pip install .[{extra}]"


def test_the_public_surface_is_the_one_that_is_written_down(run):
    found = {*python_names(), *flags(run), *cfg_words(), *extras()}
    listed = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    Path("surface.txt").write_text("".join(f"{line}\n" for line in sorted(found)))
    assert sorted(listed - found) == [], "these were released, and must stay"
    assert sorted(found - listed) == [], f"if these are meant to be public, see {Path.cwd()}"
