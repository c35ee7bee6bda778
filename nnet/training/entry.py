"""nnet.train"""

from collections.abc import Iterable, Mapping

from nnet._support.errors import Error, check_type
from nnet._support.files import PathLike, check_path
from nnet._support.ranks import world
from nnet.learner.learner import learner_of
from nnet.learner.loading import Request
from nnet.network import Network
from nnet.training.inputs import Data
from nnet.training.trainer import Callback, Trainer


def train(
    model: PathLike | Network,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    valid: Data | None = None,
    callbacks: Iterable[Callback] = (),
    resume: bool = False,
    fit_classes: bool = False,
    freeze: int | str | None = None,
    weights: PathLike | None = None,
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    settings: Mapping[str, object] | None = None,
    precision: str | None = None,
    task: str | None = None,
) -> Network:
    """Trains a cfg, a published model or a network as the train command does, and returns the
    network.

    `data` is a name or a path, a pair of arrays (images, targets), a Dataset, a source or a Loader;
    it defaults to the cfg's. `valid` takes the same kinds, and replaces the data's validation. Each
    callback gets the Progress after every step, and stops the run by returning True. With
    `fit_classes`, the network takes on the data's classes. `freeze` is a number of layers, or
    "backbone". It and `nnet.load`'s arguments from `weights` to `settings` do not apply to a
    network. `task` is needed where neither the network nor the data tells it. `precision` replaces
    that of the recipe. A call that is refused leaves the network as it was. Under an MPI launcher,
    every rank must make this call, and all end with the same network.
    """
    callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, callbacks)):
        raise Error("callbacks must be functions")
    check_path("out", "" if out is None else out)
    check_type("settings", settings or {}, Mapping, "a dict of cfg keys")
    if not isinstance(model, Network):
        keys = {**(settings or {}), **({} if freeze is None else {"freeze": freeze})}
        keys |= {} if task is None else {"task": task}
        with world().together():
            request = Request(model, weights, keys, seed, threads, device, fit_classes=fit_classes)
            model = Network(request.load())
    elif (freeze, weights, device, seed, threads, settings) != (None, None, "cpu", 0, None, None):
        raise Error("this network is made already; give its options to nnet.load or nnet.build")
    learner_of(model).fits_classes = fit_classes
    with Trainer(model, data, out, resume, valid, precision, task) as trainer:
        for _ in trainer.steps(callbacks):
            pass
    if trainer.pending_exit:
        raise trainer.pending_exit
    return model
