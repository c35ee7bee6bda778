"""Gives a learner other classes."""

from collections.abc import Iterable, Sequence
from functools import partial

from nnet._support.files import class_name
from nnet.engine.optimizer import Optimizer
from nnet.formats.cfg.heads import set_classes
from nnet.layers import checks
from nnet.learner.learner import Learner
from nnet.learner.pretrained import settings_for, with_new_head
from nnet.models.refit import carry_over, resized
from nnet.tasks.classify import Classify


def fit_classes(learner: Learner, classes: int | Sequence[str]) -> None:
    """See Network.fit_classes."""
    old = learner.model
    names = [class_name(str(c)) for c in classes] if isinstance(classes, Iterable) else None
    count = checks.classes(classes if names is None else len(names))
    if learner.pretrained and not old.graph.heads:
        _add_classifier(learner, count)
        old = learner.model
    old.names_are_given |= bool(learner.pretrained and names)  # so that its next head keeps them
    has_other_names = bool(old.names and names and names != old.names)
    # A task may tell its classes apart with fewer outputs, which then belong to no one class.
    needs_no_more_outputs = count == learner.task.classes != old.classes
    if needs_no_more_outputs or (count == old.classes and not has_other_names):
        old.names = names or old.names
        return
    if learner.has_cfg:
        set_classes(learner.settings.copy(), count)  # refuses a change that a cfg could not hold
    has_learned = old.has_learned or bool(learner.state.step)
    known = [old.names.index(n) if old.names and n in old.names else -1 for n in names or ()]
    with learner.unchanged_if_refused():
        if has_learned:  # what it knew of the old classes would mislead
            learner.take_keys(dict.fromkeys(learner.task.keys_of_classes))
            old = learner.model
        graph = resized(old.graph, count, keeps_layers=not learner.has_cfg)
        carry_over(old.graph, graph, known if has_learned else None)
        graph.learning = old.graph.learning
        pairs = zip(old.graph.parameters().values(), graph.parameters().values(), strict=True)
        learner.thaws = {new: learner.thaws[was] for was, new in pairs if was in learner.thaws}
        model = learner.model = learner.model_of(graph, old.preprocess, old.runner.backend)
        model.names, model.names_are_given, model.has_learned = (
            names,
            old.names_are_given,
            has_learned,
        )
        learner.fitted_classes = count
        learner.choose_task()
    learner.state.optimizer, learner.state.average = Optimizer(learner.recipe.rule), None
    learner.restart()


def _add_classifier(learner: Learner, classes: int) -> None:
    """For a published backbone that has none."""
    old, keys = learner.model, learner.settings.keys()
    head = partial(Classify.new_head, classes=classes, source=(), fit=old.preprocess)
    draft, marks = with_new_head(old, old.input_shape[:2], head)
    own = {key: value for key, value in keys.items() if key not in learner.settings.as_built}
    settings = settings_for(draft, learner.settings.name, own, marks)
    learner.become(draft.graph(draft.layers, settings, old.graph.seed), settings)
    learner.task.start_head()
