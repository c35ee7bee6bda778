"""Opens a run's data, checks it against the network, and records it there."""

import os
import warnings

from nnet.data import Dataset, Loader, open_data
from nnet.data.dataset import with_validation
from nnet.data.sources import Source, check_is_source
from nnet.errors import Error, InputWarning, printable
from nnet.files import PathLike
from nnet.network import Network
from nnet.training.validation import check_source, loader_for

Data = PathLike | Dataset | Source | Loader


def open_training_data(network: Network, data: Data | None) -> Dataset:
    dataset = _open(network, data)
    if not len(dataset.train):
        raise Error(f"{printable(dataset.location or 'the data')}: it has no training images")
    for source in (dataset.train, dataset.valid or ()):
        check_source(network, source)
    if dataset.valid:  # read once now, so that a damaged image cannot cost a run its work
        size = network._predicted_at_once
        for _ in loader_for(network, dataset.valid, size, sampler="sequential", epochs=1):
            pass
    if dataset.names and len(dataset.names) < network._classes:
        _warn(
            f"the data has {len(dataset.names)} classes, but the network {network._classes} outputs"
        )
    network._record.names = dataset.names or network.names
    network._record.data = dataset.location
    if dataset.location != network._recipe.data:
        # The saved cfg must name what it was trained on, from wherever it is read.
        network._cfg.net.override("data", dataset.location, "the run's data")
    return dataset


def _open(network: Network, data: Data | None) -> Dataset:
    if data is None:
        data = network._cfg_data or network._record.data
    if data is None:
        place = network._cfg.net.place
        raise Error(f"{place}: there is no data; add data= to [net], or pass --data")
    if isinstance(data, str | os.PathLike):
        return _open_by_name(network, data)
    if isinstance(data, Loader):
        return Dataset(data.source, validation="a Loader has no validation split")
    if isinstance(data, Dataset):
        return data
    check_is_source(data)
    return with_validation({"train": data})


def _open_by_name(network: Network, location: PathLike) -> Dataset:
    """Classes that a trained network knows keep their numbers. Other classes replace its own."""
    if network._names_are_given:
        return open_data(location, network.names)
    dataset = open_data(location)
    if not network.names or dataset.names in (None, network.names):
        return dataset
    if dataset.by_name and set(dataset.names or ()) <= set(network.names):
        return open_data(location, network.names)
    _warn("the weights were trained on other classes, which the data's now replace")
    return dataset


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
