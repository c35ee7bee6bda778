"""The tasks, each in a file or a folder that holds all of it, and the choice between them."""

import importlib
import pkgutil

from nnet._support.errors import Error, Fault, located
from nnet._support.parsers import flag, one_of
from nnet._support.settings import Settings
from nnet.data.sources import Source
from nnet.layers.heads import Cost
from nnet.models.graph import Graph
from nnet.tasks.base import TASKS, Suits, Task
from nnet.vision.preprocess import Preprocess

# A new file here registers its task.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def choose_task(
    graph: Graph,
    preprocess: Preprocess,
    settings: Settings,
    source: Source | None = None,
    known: str | None = None,
) -> Task:
    """The task that the settings state, or else that which best suits the head and the data.

    `known` names a task that was chosen before, and stands if the head still allows it.
    """
    stated = _stated(graph, settings)
    considered = None if stated else source
    suits = {name: kind.suits(graph, settings, considered) for name, kind in TASKS.items()}
    if stated and not suits[stated]:
        possible = " or ".join(name for name in suits if suits[name])
        text = f"task={stated} does not suit this network's last layer"
        raise Error(Fault(settings.net.place_of("task"), text, f"it can be {possible}"))
    name = stated or (known if known and suits.get(known) else max(suits, key=suits.__getitem__))
    task = TASKS[name](graph, preprocess, settings)
    task.chosen_by_targets = suits[name] == Suits.BY_TARGETS
    return task


def stated_task(settings: Settings) -> type[Task] | None:
    return TASKS.get(settings.net.get("task", one_of(TASKS), ""))


def with_stated_head(graph: Graph, settings: Settings) -> Graph:
    """The graph with the head of the task that the settings state, if that brings its own."""
    if (task := stated_task(settings)) is None:
        return graph
    with located(settings.net.place_of("task")), located(f"task={task.name}"):
        return task.with_head(graph, settings)


def task_that_reads(kind: str) -> type[Task]:
    """The one that is meant by a kind of target."""
    return next(task for task in TASKS.values() if task.reads == kind and task.fine_tuning)


def check_task_keys(settings: Settings) -> None:
    """Checks the keys of all tasks, for a cfg whose faults leave the task unknown."""
    settings.net.get("task", one_of(TASKS), None)
    settings.net.get("metric", one_of({m for t in TASKS.values() for m in t.metric_titles}), None)
    for kind in TASKS.values():
        kind.read_keys(settings)


def _stated(graph: Graph, settings: Settings) -> str | None:
    """The task that the settings name. After a [cost], `regress` is another way to name one."""
    net = settings.net
    stated = net.get("task", one_of(TASKS), None)
    regress = net.get("regress", flag, None) if isinstance(graph.last_output.layer, Cost) else None
    implied = None if regress is None else "numbers" if regress else "classify"
    if stated and implied and (stated == "numbers") != regress:
        text = f"task={stated} and regress={regress:d} disagree"
        raise Error(Fault(net.place_of("task"), text, "keep one of them"))
    return stated or implied


def keys_that_state(task: Task) -> dict[str, str]:
    """The keys of [net] that repeat a choice which the data made."""
    return {"regress": "1"} if task.name == "numbers" else {"task": task.name}
