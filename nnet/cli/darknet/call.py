"""What a Darknet command line asks for."""

from argparse import Namespace
from functools import cached_property
from pathlib import Path

from nnet.cli import options
from nnet.data.sources.darknet import read_settings
from nnet.errors import Error, printable, refuse, warn
from nnet.files import beside, find, read_names
from nnet.loading import Request
from nnet.network import Network


class Call(Namespace):
    """Its attributes are the command line's."""

    detects: bool
    data: str | None

    @cached_property
    def _keys(self) -> dict[str, tuple[str, str]]:
        return read_settings(Path(self.data), refuse, lambda _: None) if self.data else {}

    def key(self, name: str, default: str) -> str:
        """Of the .data file."""
        return self._keys.get(name, (default,))[0]

    def names(self) -> list[str] | None:
        """Without the lists of images, which a user who only predicts seldom has."""
        if name := self.key("names", self.key("labels", "")):
            data = Path(self.data or "")
            # Darknet's own files lie in cfg/, and count from the folder above.
            path = Path(
                find(name, [str(data.parent), "", str(data.parent.parent)]) or beside(name, data)
            )
            return None if path.is_dir() else read_names(path)
        warn("there are no class names, since there is no .data file with names=")
        return None

    def network(self, defaults: dict[str, object] | None = None, trains: bool = False) -> Network:
        if self.gpus and not self.gpus.isdecimal():
            raise Error(
                f"-gpus {printable(self.gpus)}: for several GPUs, start nnet train with mpiexec "
                "and --device cuda"
            )
        device = f"cuda:{self.gpus}" if self.gpus else "cpu"
        keys = (defaults or {}) | options.pairs_of(self.settings)
        keys |= {"letter_box": 1} if self.detects and self.letter_box else {}
        common = self.cfg, self.weights, keys, self.seed, self.threads, device
        network = Request(*common, any_backbone=trains).load()
        if self.detects != (network._recipe.detect is not None):
            other = "classifier" if self.detects else "detector"
            raise Error(f"{printable(self.cfg)}: this is a {other}; use nnet {other}")
        if not trains:
            options.warn_if_untrained(network, self.weights)
        return network
