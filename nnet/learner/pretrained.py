"""Makes a learner of a published model, and gives it another head."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Error, Place, located, printable
from nnet._support.parsers import number, positive, within
from nnet._support.settings import Section, Settings
from nnet.backends import Backend
from nnet.data.box_augment import BoxAugment
from nnet.formats.cfg.overrides import apply_overrides, as_texts
from nnet.formats.hub import WEIGHTS, Repository
from nnet.formats.published import (
    class_names,
    head_keys,
    open_tensors,
    read_config,
    read_preprocessing,
    understanding_config,
)
from nnet.layers import AvgPool, LayerNorm, Route, Softmax
from nnet.layers.patches import TokenMap
from nnet.learner.building import Draft
from nnet.learner.learner import Learner, Pretrained, new_learner
from nnet.learner.symbol import Symbol
from nnet.models.families import family_of
from nnet.models.families.parts import Parts
from nnet.models.graph import INPUT, Graph
from nnet.models.model import Model
from nnet.models.outlets import patches_of
from nnet.tasks import check_task_keys
from nnet.tasks.heads import Backbone

FINER_MAPS = 2  # that a linear head reads, besides the embedding
FAMILY_RATE = "pretrained_rate"  # a key that a published model has until it is trained
PIXEL_KEYS = "mean", "std", "antialias", "bicubic"  # of its preprocessing, which training keeps
FOR_ANOTHER_HEAD = "task", "metric", "yolo."  # keys that only the data's head can follow


def load_pretrained(
    name: str,
    overrides: Mapping[str, object],
    searched: Collection[str],
    backend: Backend,
    seed: int,
) -> Learner:
    """The model as its makers published it. Training gives it a head and a recipe for its data."""
    repository, given = Repository(name), _by_plain_names(overrides)
    with located(printable(name)), understanding_config():
        family = family_of(config := read_config(repository))
        theirs, names = read_preprocessing(repository, config), class_names(config)
        weights, keys = repository.needed_file(WEIGHTS), theirs.keys | head_keys(config)
    sides = zip(("height", "width"), theirs.shape, strict=False)
    height, width = (stated_side(given, key) or side for key, side in sides)
    with ExitStack() as stack:
        with located(printable(name)), understanding_config():
            tensors = stack.enter_context(open_tensors(weights))
            parts, outlets = Parts(tensors.shapes), Marks()

            def model(x: Symbol) -> Symbol:
                outlets.maps, outlets.embedding, logits = family.build(parts, config, x)
                return outlets.embedding if logits is None else Softmax()(logits)

            draft = Draft.of(model, (height, width, theirs.shape[2]))
        keys |= {"optimizer": "adamw", "batch": "16"}  # for steps that a user makes
        keys |= dict.fromkeys(("learning_rate", FAMILY_RATE), str(family.learning_rate))
        settings = settings_for(draft, printable(name), keys, outlets)
        pretrained = await_data(settings, draft.x.plain_shape[1:], given, searched)
        with located(printable(name)):
            graph = draft.graph(draft.layers, settings, seed)
            parts.fill(tensors.read)
    learner = new_learner(graph, settings, backend)
    learner.pretrained = pretrained._replace(input_shape=theirs.shape)
    learner.model.names, learner.model.has_learned = names, True
    return learner


def awaits_data(settings: Settings) -> bool:
    """Whether these are the settings of a published model that has not been trained here."""
    return FAMILY_RATE in settings.net.entries


def await_data(
    settings: Settings, shape: Shape, overrides: Mapping[str, object], searched: Collection[str]
) -> Pretrained:
    """Applies a user's keys to a published model's settings, and notes all that training needs."""
    net, given = settings.net, _by_plain_names(overrides)
    if given.get("channels", str(shape[2])) != str(shape[2]):
        raise Error(
            f"--set channels: this model takes {shape[2]}, and grey or colour images are "
            "converted to that"
        )
    dropped = ["mean", "std"] * ("normalize" in given) + ["crop_fraction"] * ("resize" in given)
    for key in dropped:  # the makers' own, which would undo the user's
        net.override(key, None, net.place)
    kept = {key: net.entries[key].value for key in PIXEL_KEYS if key in net.entries}
    apply_overrides(settings, _for_now(given, settings), searched)
    return Pretrained(given, kept, shape, net.get(FAMILY_RATE, within(number, 0), 0.0))


def _by_plain_names(overrides: Mapping[str, object]) -> dict[str, str]:
    return {key.strip().removeprefix("net."): text for key, text in as_texts(overrides).items()}


def stated_side(overrides: Mapping[str, str], key: str) -> int | None:
    section = Section("net", Place(f"--set {key}"), 0)
    section.override(key, overrides.get(key), section.place)
    return section.get(key, positive, None)


def _for_now(overrides: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """The keys that apply before there is data. All tasks' keys are allowed until then."""
    trial = settings.copy()
    apply_overrides(trial, {k: v for k, v in overrides.items() if "." not in k})
    check_task_keys(trial)
    settings.net.asked |= trial.net.asked | {field.name for field in fields(BoxAugment)}
    return {key: value for key, value in overrides.items() if not key.startswith(FOR_ANOTHER_HEAD)}


@dataclass
class Marks:
    """The symbols of a backbone's outlets, which a model's function notes as it runs."""

    maps: Sequence[Symbol] = ()
    embedding: Symbol | None = None


def settings_for(draft: Draft, name: str, keys: Mapping[str, object], marks: Marks) -> Settings:
    """With `keys` as if a cfg had them. KIND.KEY is for every layer of a kind."""
    settings, sections = draft.settings(name), draft.sections
    outlets = {"features": [sections[symbol] for symbol in marks.maps]}
    outlets |= {"embedding": [sections[marks.embedding]]} if marks.embedding in sections else {}
    for dotted, value in as_texts({**keys, **outlets}).items():
        kind, _, key = dotted.rpartition(".")
        numbers = [f"{n}." for n, section in enumerate(settings.layers) if section.kind == kind]
        for prefix in numbers if kind else [""]:
            settings.store(prefix + key, value)
    return settings


def with_new_head(
    model: Model, size: Shape, head: Callable[[Backbone], Any]
) -> tuple[Draft, Marks]:
    """A draft of copies of a model's backbone, for an input of this height and width, and a
    head."""
    graph, marks = model.graph, Marks()
    embedding, maps = model.outlets.embedding_node(graph), model.outlets.map_nodes(graph)

    def build(x: Symbol) -> Any:
        symbols = _called_again(graph, graph.needed_by([embedding, *maps]), x)
        marks.maps, marks.embedding = [symbols[n] for n in maps], symbols[embedding]
        # Finer maps and patches keep colour and texture, which the embedding has learned to ignore.
        if marks.maps[-1].ndim == 4:
            finer = (LayerNorm()(AvgPool()(own)) for own in marks.maps[-1 - FINER_MAPS : -1])
            return head(Backbone(x, marks.maps, Route()(marks.embedding, *finer)))
        patches = TokenMap()(marks.maps[-1], symbols[patches_of(graph, maps[-1])])
        return head(Backbone(x, [patches], Route()(marks.embedding, AvgPool()(patches))))

    return Draft.of(build, (*size, model.input_shape[2])), marks


def _called_again(graph: Graph, numbers: list[int], x: Symbol) -> dict[int, Symbol]:
    symbols = {INPUT: x}
    for place in numbers:
        node = graph.nodes[place]
        inputs = [symbols[source] for source in node.inputs]
        # The settings make the normalisation again.
        symbols[place] = x if node.section == INPUT else copy.deepcopy(node.layer)(*inputs)
    return symbols
