"""Darknet's command lines, with AlexeyAB's defaults and the lines that scripts parse.

Its flags have one dash and may stand anywhere, which argparse can do and Typer cannot.
"""

from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument

from nnet._support.errors import Error, printable, warn
from nnet.cli.darknet import anchors, results, submissions, training
from nnet.cli.darknet.call import Call
from nnet.formats.weights import BACKBONE_NAME, write_weights
from nnet.learner.loading import Request

Words = Annotated[list[str] | None, Argument()]

COCO_DATA = "cfg/coco.data"


def _parser(name: str, *positional: str) -> ArgumentParser:
    parser = ArgumentParser(f"nnet {name}", allow_abbrev=False)
    for argument in positional:
        parser.add_argument(argument, metavar=argument.upper())
    return parser


def _add_common(parser: ArgumentParser) -> None:
    parser.add_argument("-gpus", "-i", metavar="N", help="compute on this GPU")
    parser.add_argument("-nogpu", action="store_true", help="compute on the CPU, as by default")
    parser.add_argument("-dont_show", action="store_true", help="there never is a window")
    parser.add_argument("-mjpeg_port", metavar="N", help="without effect; see report.html")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--precision", metavar="float32|mixed|int8")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--set", action="append", dest="settings", metavar="KEY=VALUE")


def _add_box_flags(parser: ArgumentParser, threshold: float) -> None:
    parser.add_argument("-thresh", type=float, default=threshold, help="a box's least score")
    parser.add_argument("-ext_output", action="store_true", help="print the boxes too")
    parser.add_argument("-save_labels", action="store_true", help="write a label for each image")
    parser.add_argument("-letter_box", action="store_true", help="keep the images' proportions")
    parser.add_argument("-out", metavar="FILE", help="write the boxes as JSON")


def _family(name: str, actions: Iterable[str]) -> ArgumentParser:
    parser = _parser(name)
    parser.add_argument("action", choices=list(actions))
    for argument, count in (("data", None), ("cfg", "?"), ("weights", "?"), ("image", "?")):
        parser.add_argument(argument, metavar=argument.upper(), nargs=count)
    parser.add_argument("-clear", action="store_true", help="train from step 0")
    _add_common(parser)
    return parser


def _parse_family(parser: ArgumentParser, words: Words, call: Call) -> Call:
    parser.parse_intermixed_args(words or [], call)
    if call.cfg is None and call.action != "calc_anchors":
        parser.error("the following arguments are required: CFG")
    return call


def detector(words: Words = None) -> None:
    """As Darknet: detector train|test|map|valid|calc_anchors DATA CFG [WEIGHTS] [IMAGE]."""
    actions = {
        "train": training.train,
        "test": results.test,
        "map": results.mean_precision,
        "valid": submissions.valid,
        "calc_anchors": anchors.calc_anchors,
    }
    parser = _family("detector", actions)
    _add_box_flags(parser, 0.25)
    parser.add_argument("-map", action="store_true", help="print mAP at each validation")
    parser.add_argument("-iou_thresh", type=float, default=0.5, help="the least IoU of a hit")
    parser.add_argument("-points", type=int, default=0, choices=(0, 11, 101), help="of recall")
    parser.add_argument("-num_of_clusters", type=int, default=5, metavar="N", help="of anchors")
    for side in ("width", "height"):
        parser.add_argument(f"-{side}", type=int, default=0, metavar="N", help="for calc_anchors")
    parser.add_argument("-show", action="store_true", help="there never is a window")
    call = _parse_family(parser, words, Call(detects=True))
    actions[call.action](call)


def classifier(words: Words = None) -> None:
    """As Darknet: classifier train|valid|predict DATA CFG [WEIGHTS] [IMAGE]."""
    actions = {"train": training.train, "valid": results.accuracy, "predict": results.classify}
    parser = _family("classifier", actions)
    parser.add_argument("-t", type=int, dest="top", metavar="K", help="how many classes count")
    parser.add_argument("-topk", action="store_true", dest="map", help="print top-1 as it trains")
    call = _parse_family(parser, words, Call(detects=False))
    actions[call.action](call)


def detect(words: Words = None) -> None:
    """As Darknet: detect CFG WEIGHTS [IMAGE], with the names of cfg/coco.data."""
    parser = _parser("detect", "cfg", "weights")
    parser.add_argument("image", metavar="IMAGE", nargs="?")
    _add_common(parser)
    _add_box_flags(parser, 0.24)
    call = parser.parse_intermixed_args(words or [], Call(detects=True))
    places = (Path(COCO_DATA), Path(call.cfg).with_name("coco.data"))
    call.data = next((str(path) for path in places if path.is_file()), None)
    results.test(call)


def partial(words: Words = None) -> None:
    """As Darknet: partial CFG WEIGHTS OUT N writes the first N layers' weights."""
    parser = _parser("partial", "cfg", "weights", "out")
    parser.add_argument("layers", metavar="N", type=int)
    call = parser.parse_args(words or [])
    learner = Request(call.cfg, call.weights, any_backbone=True).load()
    if not 0 < call.layers <= len(learner.settings.layers):
        raise Error(f"N must be from 1 to {len(learner.settings.layers)}, not {call.layers}")
    if Path(call.out).resolve() in (Path(call.cfg).resolve(), Path(call.weights).resolve()):
        raise Error(f"{printable(call.out)}: this would overwrite an input; choose another name")
    write_weights(call.out, learner.model.graph, 0, call.layers)
    print(f"Saving weights to {printable(call.out)}")
    if not BACKBONE_NAME.fullmatch(Path(call.out).name):
        warn(f"--weights takes part of a network only if its name ends as in .conv.{call.layers}")
