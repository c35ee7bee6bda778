"""A layer that ends its trial in the way that its cfg key says, for trying the tuner."""

import os
import subprocess
import sys
import time
from typing import Any

import psutil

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
                    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1e3)"])
                    print("hanging:", os.getpid(), child.pid, flush=True)
                    time.sleep(1000)
                case "die":
                    psutil.Process().kill()
        return (0 * x if self.way == "lag" else x), None

    def backward(self, ctx: Any, saved: None, dy: Array) -> Array:
        return dy
