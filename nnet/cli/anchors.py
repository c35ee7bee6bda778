"""The anchors command."""

import numpy as np

from nnet._support.errors import Error
from nnet.cli import options
from nnet.cli.console import say
from nnet.layers import Region, Yolo
from nnet.tasks.detect.anchors import box_sizes, fit_anchors, mean_overlap
from nnet.training.inputs import open_for_training


def anchors(
    cfg: options.Cfg,
    data: options.Data = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Fit a detector's anchors to the training boxes."""
    learner = options.open_model(cfg, None, settings, imports, fit_classes=True)
    heads = [learner.model.graph.nodes[number] for number in learner.model.graph.detectors]
    if not heads or not isinstance(head := heads[-1].layer, Yolo | Region):
        raise Error(f"{learner.settings.name}: it has no [yolo] or [region], and so no anchors")
    fit, old = learner.model.preprocess, np.reshape(head.anchors, (-1, 2))
    sizes = box_sizes(open_for_training(learner, data).train, fit)
    if isinstance(head, Region):
        sizes *= np.divide(
            learner.model.graph.shape(heads[-1].inputs[0])[2:0:-1], (fit.width, fit.height)
        )
    new = fit_anchors(sizes, len(old), seed)
    new = new.round(2).clip(0.01) if isinstance(head, Region) else new.round().clip(1)
    say(
        f"{len(sizes):,} boxes at {fit.width}x{fit.height}; their mean IoU with the best anchor is "
        f"{mean_overlap(sizes, new):.3f}, and {mean_overlap(sizes, old):.3f} with the cfg's"
    )
    pairs = [f"{width:g},{height:g}" for width, height in new]
    print(f"anchors = {', '.join(pairs)}")
    say(f"write that line into each head, or add --set {head.kind}.anchors={','.join(pairs)}")
