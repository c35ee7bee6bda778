"""python -m bench [COMMAND]; without a command, the training race."""

import os
import sys

import typer

from bench.accuracy.fashion import fashion
from bench.accuracy.finetune import finetune
from bench.accuracy.imbalance import imbalance
from bench.accuracy.precision import errors, scores
from bench.accuracy.prediction import logits, losses
from bench.accuracy.pretrained import families, pretrained
from bench.harness.chart import chart
from bench.harness.racing import ONLY_AVX2
from bench.scale.data import data
from bench.scale.growth import endurance, growth
from bench.scale.links import links
from bench.scale.opening import opening
from bench.scale.ranks import agreement, ranks
from bench.scale.trials import trials
from bench.speed.busy import busy
from bench.speed.cores import cores
from bench.speed.detectors import darknet, opencv
from bench.speed.examples import examples
from bench.speed.gpu import gpu
from bench.speed.inference import inference, memory, startup
from bench.speed.layers import layers
from bench.speed.library import conv, loop
from bench.speed.modern import modern
from bench.speed.training import training
from nnet import Error

COMMANDS = (
    training,
    modern,
    layers,
    inference,
    memory,
    startup,
    darknet,
    opencv,
    conv,
    loop,
    examples,
    pretrained,
    families,
    finetune,
    errors,
    scores,
    logits,
    losses,
    cores,
    busy,
    gpu,
    fashion,
    data,
    opening,
    imbalance,
    ranks,
    agreement,
    links,
    trials,
    growth,
    endurance,
    chart,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in COMMANDS:
    app.command()(command)


@app.callback()
def options(avx2: bool = typer.Option(False, "--avx2", help="Hold every side to AVX2.")) -> None:
    """Race nnet against its peers. Without a command, `training` runs."""
    if avx2:
        os.environ.update(ONLY_AVX2)


shared = [word for word in sys.argv[1:] if word == "--avx2"]
rest = [word for word in sys.argv[1:] if word != "--avx2"]
named = rest and rest[0] in ("--help", *(command.__name__ for command in COMMANDS))
try:
    app([*shared, *([] if named else ["training"]), *rest], prog_name="python -m bench")
except Error as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
