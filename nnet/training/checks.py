"""Refuses a run that could not work, or could not be saved, before its first step."""

from nnet._support.errors import Error, warn
from nnet._support.ranks import Ranks
from nnet.data import Dataset
from nnet.formats.checkpoint import check_savable
from nnet.layers import Connected, Local
from nnet.learner.learner import Learner
from nnet.training.head_solving import solved_layer
from nnet.training.reporting import import_tensorboard

STEPS_KEYS = "epochs", "max_batches", "learning_rate", "optimizer", "policy", "decay"


def check_run(learner: Learner, dataset: Dataset, ranks: Ranks) -> None:
    recipe, place = learner.recipe, learner.settings.net.place
    check_savable(learner.model.graph)
    if not learner.state.length:
        raise Error(f"{place}: [net] needs a length; add max_batches= or epochs=")
    if (
        all(parameter.frozen for parameter in learner.model.graph.parameters().values())
        and not learner.thaws
    ):
        raise Error(f"{learner.settings.name}: it has no weights that are not frozen; freeze fewer")
    if recipe.solve_head != "no":
        solved_layer(learner)
    stepping = *STEPS_KEYS, *vars(recipe.data.augment)
    if recipe.only_solves and (
        idle := [k for k in stepping if learner.settings.net.is_overridden(k)]
    ):
        warn(
            f"{idle[0]} has no effect, since a frozen backbone's head is solved in one pass; "
            "to train it by steps, set solve_head=first"
        )
    if recipe.patience and not dataset.valid:
        raise Error(f"{place}: patience needs images to validate on ({dataset.validation})")
    fixed = [
        node for node in learner.model.graph.nodes if isinstance(node.layer, Connected | Local)
    ]
    if fixed and recipe.data.size_factor != 1:
        place = learner.settings.layers[fixed[0].section].place
        raise Error(f"{place}: this layer needs one size of input; set random=0 in the heads")
    if recipe.tensorboard:
        import_tensorboard()
    if 1 < ranks.size > recipe.batch // recipe.subdivisions:
        raise Error(
            f"batch={recipe.batch} is for all ranks together, and too small for {ranks.size} with "
            f"subdivisions={recipe.subdivisions}; raise it"
        )
    if recipe.batch == 1 and not recipe.only_solves:
        warn(
            f"{place}: batch=1 is how cfgs are saved for testing, and trains badly; set batch=64, "
            "or whatever the cfg's comments have for training"
        )
