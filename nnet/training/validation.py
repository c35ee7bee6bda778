"""Scores networks on a source, counting each image once."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from nnet.data import Loader
from nnet.data.loader import MOST_WORKERS
from nnet.data.sources import Source
from nnet.errors import Error
from nnet.layers import Softmax
from nnet.layers.base import Head
from nnet.network import Network
from nnet.tasks import classify


def check_source(network: Network, source: Source) -> None:
    sized = [node for node in network._graph.nodes if "weight" in node.layer.parameters]
    place = network._cfg.layers[sized[-1].section if sized else -1].place
    classify.check_labels(source, network._classes, f"the layer at {place}")


def loader_for(network: Network, source: Source, batch: int, **options: Any) -> Loader:
    """A loader whose batches fit the network."""
    fit = network._preprocess
    size = fit.height, fit.width
    options.setdefault("workers", min(network._executor.backend.threads, MOST_WORKERS))
    return Loader(
        source, batch, size, channels=fit.channels, pixel_range=fit.pixel_range, **options
    )


def validate(networks: Sequence[Network], source: Source) -> list[dict[str, Any]]:
    """Each network's metrics and, if there are several, those of their mean output."""
    classes = networks[0]._classes
    for network in networks:
        if network._classes != classes:
            raise Error(
                f"{network._cfg.name} has {network._classes} classes, and the first model {classes}"
            )
        check_source(network, source)
    lasts = [network._graph.nodes[-1].layer for network in networks]
    heads = [layer if isinstance(layer, Head) else Softmax() for layer in lasts]
    heads += heads[:1] * (len(networks) > 1)
    scores = [classify.Scores(classes) for _ in heads]
    size = min(network._predicted_at_once for network in networks)
    with ExitStack() as stack:
        loaders = [
            stack.enter_context(loader_for(network, source, size, sampler="sequential", epochs=1))
            for network in networks
        ]
        for batches in zip(*(loader._from_step(0, reuse=True) for loader in loaders), strict=True):
            images = len(batches[0].images)
            targets = classify.encode_targets(batches[0].targets, images, classes)
            outputs = [
                network.predict(batch.images).reshape(images, classes)
                for network, batch in zip(networks, batches, strict=True)
            ]
            outputs += [np.mean(outputs, 0)] * (len(networks) > 1)
            for score, head, output in zip(scores, heads, outputs, strict=True):
                score.add(output, targets, head._losses(output, targets))
    return [score.metrics() for score in scores]
