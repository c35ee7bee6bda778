"""A layer that ends its trial in the way that its cfg key says, for trying the tuner."""

import os
import signal
import subprocess
import time
from typing import Any

import nnet
from nnet._support.arrays import Array


@nnet.register("unruly")
class Unruly(nnet.Layer):
    def __init__(self, way: str = "none") -> None:
        super().__init__()
        self.way, self.steps = way, 0

    def forward(self, ctx: Any, x: Array) -> tuple[Array, None]:
        self.steps += ctx.training
        if self.steps == 3:
            print("what a layer prints does not disturb the tuner")
            match self.way:
                case "diverge":
                    return x * float("nan"), None
                case "raise":
                    raise KeyError("as asked")
                case "hang":
                    subprocess.Popen(["sleep", "1000"])
                    time.sleep(1000)
                case "die":
                    os.kill(os.getpid(), signal.SIGKILL)
        return (0 * x if self.way == "lag" else x), None

    def backward(self, ctx: Any, saved: None, dy: Array) -> Array:
        return dy
