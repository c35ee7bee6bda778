"""What a run writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnet._support.errors import Error, OutputError, printable, warn
from nnet._support.files import write_text
from nnet.data import Dataset
from nnet.data.sources import Subset
from nnet.formats.cfg.outline import is_outline
from nnet.layers import Standardize
from nnet.network import Network
from nnet.tasks import classifies
from nnet.training.reporting import Reporter
from nnet.training.run_folder import RunFolder

UNWRITTEN_STEPS = 20  # at most


class Outputs:
    def __init__(self, network: Network, dataset: Dataset, folder: RunFolder) -> None:
        self._network, self._dataset, self.folder = network, dataset, folder
        self._unwritten: list[dict[str, Any]] = []
        self.reporter = Reporter(network, dataset.valid, folder.path)

    def close(self) -> None:
        self.reporter.close()
        self.folder.close()

    def begin(self) -> float:
        """Returns the seconds that the run has taken so far."""
        valid = self._dataset.valid
        if self._dataset.held_from and isinstance(valid, Subset):
            files = getattr(valid.source, "files", None)
            names = (files[index] if files else str(index) for index in valid.indices)
            write_text(self.folder.held_out, "".join(f"{name}\n" for name in names))
        # A step is logged after its validation.
        logged = self._network.step - (self._network._record.unvalidated_loss is not None)
        return self.reporter.begin(logged, self.folder.rewind_metrics(logged))

    def log(self, record: dict[str, Any]) -> None:
        self._unwritten.append(record)
        self.reporter.add(record)
        if self.reporter.is_due:
            with self._writing():
                self.reporter.write(None)
        if "images" in record or len(self._unwritten) >= UNWRITTEN_STEPS:
            self.flush()

    def flush(self) -> None:
        with self._writing():
            self.folder.log(self._unwritten)
        self._unwritten.clear()

    def save_best(self) -> None:
        with self._writing():
            self._network.save(self.folder.best)

    def save(self, ending: str | None) -> None:
        self.flush()
        with self._writing():
            self._save(ending)

    def _save(self, ending: str | None) -> None:
        """The last checkpoint goes last: a run that it calls finished has all its files."""
        network, folder, final = self._network, self.folder, bool(ending)
        if final and not is_outline(network._cfg):
            self._export()
        if network._record.best is None and (final or not self._dataset.valid):
            network.save(folder.best)
        if kept := network._recipe.keep_checkpoints:
            network.save(folder.numbered(network.step))
            folder.keep_newest(kept)
        if final:
            self.reporter.write(ending)
        network.save(folder.last)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A file that cannot be written fails the run, which is then told where it can go on."""
        try:
            self.folder.check_is_there()
            yield
        except Error as error:
            kept = f"; {printable(self.folder.last)} is whole, and --resume goes on from it"
            raise OutputError(f"{error}{kept if self.folder.last.exists() else ''}") from error

    def _export(self) -> None:
        network, folder = self._network, self.folder.path
        names = network.names or []
        classes = network._classes if classifies(network._graph, network._cfg) else 0
        names = [*names, *map(str, range(len(names), classes))]
        write_text(folder / "final.names", "".join(f"{printable(name)}\n" for name in names))
        network.save(folder / "final.cfg")
        layers = [node.layer for node in network._graph.nodes]
        custom = [layer for layer in layers if not type(layer).__module__.startswith("nnet.")]
        if not any(any(layer._named_parameters()) for layer in custom):
            network.save(folder / "final.weights")
        if custom:
            warn(f"Darknet has no [{custom[0].kind}] layer, so use last.safetensors, not final.*")
        elif isinstance(layers[0], Standardize):
            warn("Darknet does not normalise its input, so final.* give these results in nnet only")
