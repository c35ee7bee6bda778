"""Learning-rate policies: Darknet's, cosine and one-cycle."""

import math
from dataclasses import dataclass
from itertools import takewhile

from nnet._support import random

# The settings that each policy reads.
POLICIES = {
    "constant": (),
    "step": ("step", "scale"),
    "steps": ("steps", "scales"),
    "exp": ("gamma",),
    "poly": (),
    "random": (),
    "sigmoid": ("gamma", "step"),
    "sgdr": ("learning_rate_min", "sgdr_cycle", "sgdr_mult"),
    "cosine": ("learning_rate_min",),
    "onecycle": ("learning_rate_min", "rise"),
}


@dataclass(frozen=True)
class Schedule:
    """The learning rate over a run. Its fields are the cfg's keys."""

    policy: str = "constant"
    learning_rate: float = 0.001
    burn_in: int = 0
    power: float = 4.0
    step: int = 1
    scale: float = 1.0
    steps: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    gamma: float = 1.0
    learning_rate_min: float = 1e-5
    sgdr_cycle: int = 0
    sgdr_mult: int = 2
    rise: float = 0.25

    @property
    def needs_length(self) -> bool:
        return self.policy in ("poly", "cosine", "onecycle") or (
            self.policy == "sgdr" and not self.sgdr_cycle
        )

    def rate(self, update: int, length: int, seed: int) -> float:
        """The rate of an update, counted from 1, in a run of `length`. A policy that ends with
        the run holds its last rate afterwards."""
        try:
            return self._rate(update, length, seed)
        except OverflowError:
            return math.inf

    def _rate(self, update: int, length: int, seed: int) -> float:
        top, bottom = self.learning_rate, min(self.learning_rate_min, self.learning_rate)
        if update < self.burn_in:
            return top * (update / self.burn_in) ** self.power

        def progress(start: float) -> float:
            return min(1, (update - start) / max(1, length - start))

        def cosine(fraction: float) -> float:
            return bottom + (top - bottom) * (1 + math.cos(math.pi * fraction)) / 2

        match self.policy:
            case "step":
                return top * self.scale ** (update // self.step)
            case "steps":
                stages = zip(self.steps, self.scales, strict=True)
                return top * math.prod(s for _, s in takewhile(lambda p: p[0] <= update, stages))
            case "exp":
                return top * self.gamma**update
            case "poly":
                return top * (1 - progress(0)) ** self.power
            case "random":
                return (
                    top * float(random.uniform(random.Stream.RATE, seed, update)[0]) ** self.power
                )
            case "sigmoid":
                return top * (1 - math.tanh(self.gamma * (update - self.step) / 2)) / 2
            case "sgdr":
                start, cycle = 0, self.sgdr_cycle or length
                if self.sgdr_mult == 1:
                    start = (update - 1) // cycle * cycle
                while start + cycle < update:
                    start, cycle = start + cycle, cycle * self.sgdr_mult
                return cosine((update - start) / cycle)
            case "cosine":
                return cosine(progress(self.burn_in))
            case "onecycle":
                peak = self.rise * length
                if update < peak:
                    return top * update / peak
                return top + (bottom - top) * progress(peak)
        return top
