"""What a Darknet command line asks for."""

from argparse import Namespace
from functools import cached_property
from pathlib import Path

from nnet._support.errors import Error, Place, printable, refuse, warn
from nnet._support.files import read_names
from nnet.backends import keep_to
from nnet.cli import options
from nnet.data.sources.darknet import read_settings, written_in
from nnet.learner.learner import Learner
from nnet.learner.loading import Request


class Call(Namespace):
    """A parsed command line. Its attributes are the arguments and flags."""

    detects: bool
    data: str | None

    @cached_property
    def _keys(self) -> dict[str, tuple[str, Place]]:
        return read_settings(Path(self.data), refuse, lambda _: None) if self.data else {}

    def key(self, name: str, default: str) -> str:
        """A value from the .data file."""
        return self._keys.get(name, (default,))[0]

    def _names(self, classes: int) -> list[str] | None:
        """Reads the class names, without opening the lists of images, which a user may not have."""
        name = self.key("names", self.key("labels", ""))
        if not name or (path := written_in(Path(self.data or ""), name)).is_dir():
            warn("there are no class names, since there is no .data file with names=")
            return None
        if len(names := read_names(path)) != classes:
            raise Error(
                f"{printable(path)}: it has {len(names)} names, but {printable(self.cfg)} has "
                f"{classes} classes"
            )
        return names

    def _device(self) -> str:
        if self.nogpu or self.gpus in (None, "-1"):
            return "cpu"
        if not self.gpus.isdecimal():
            raise Error(
                f"-gpus {printable(self.gpus)}: for several GPUs, start nnet train with mpiexec "
                "and --device cuda"
            )
        return f"cuda:{self.gpus}"

    def learner(self, defaults: dict[str, object] | None = None, trains: bool = False) -> Learner:
        keys = (defaults or {}) | options.pairs_of(self.settings)
        keys |= {"letter_box": 1} if self.detects and self.letter_box else {}
        keep_to(self._device())
        common = self.cfg, self.weights, keys, self.seed, self.threads, self._device()
        learner = Request(*common, any_backbone=trains).load()
        learner.use_precision(self.precision, None if trains else self.precision)
        if self.detects != learner.task.targets.has_boxes:
            other = "classifier" if self.detects else "detector"
            raise Error(f"{printable(self.cfg)}: this is a {other}; use nnet {other}")
        if not trains:
            options.warn_if_untrained(learner, self.weights)
            learner.model.give_names(learner.model.names or self._names(learner.model.classes))
        return learner
