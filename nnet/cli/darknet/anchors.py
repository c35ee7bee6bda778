"""detector calc_anchors."""

import numpy as np

from nnet._support.errors import Error
from nnet._support.files import write_text
from nnet.cli.darknet.call import Call
from nnet.data import open_data
from nnet.data.sources.boxes import box_classes
from nnet.tasks.detect.anchors import box_sizes, fit_anchors, mean_overlap
from nnet.vision.preprocess import Preprocess, Resize

ANCHORS = "anchors.txt"


def calc_anchors(call: Call) -> None:
    if min(call.width, call.height, call.num_of_clusters) < 1:
        raise Error("calc_anchors needs -width and -height, and -num_of_clusters of at least 1")
    train = open_data(call.data or "", boxes=True, valid_fraction=0, _lists=["train"]).train
    resize: Resize = "letterbox" if call.letter_box else "stretch"
    sizes = box_sizes(train, Preprocess(call.height, call.width, 3, resize=resize))
    anchors = fit_anchors(sizes, call.num_of_clusters, call.seed).round().clip(1)
    text = ", ".join(f"{width:3.0f},{height:3.0f}" for width, height in anchors)
    write_text(ANCHORS, text)
    print(
        f"counters_per_class = {', '.join(map(str, np.bincount(box_classes(train))))}\n\n"
        f" avg IoU = {100 * mean_overlap(sizes, anchors):2.2f} % \n\n"
        f"Saving anchors to the file: {ANCHORS} \n"
        f"anchors = {text}"
    )
