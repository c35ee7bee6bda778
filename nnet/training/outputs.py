"""What a run writes."""

from typing import Any

from nnet.data import Dataset
from nnet.data.sources import Subset
from nnet.errors import printable, warn
from nnet.files import write_text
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
        return self.reporter.begin(self.folder.rewind_metrics(self._network.step))

    def log(self, record: dict[str, Any]) -> None:
        self._unwritten.append(record)
        self.reporter.add(record)
        if "images" in record or len(self._unwritten) >= UNWRITTEN_STEPS:
            self.flush()

    def flush(self) -> None:
        self.folder.log(self._unwritten)
        self._unwritten.clear()

    def save_best(self) -> None:
        self._network.save(self.folder.best)

    def save(self, ending: str | None) -> None:
        """The last checkpoint goes last: a run that it calls finished has all its files."""
        network, folder, final = self._network, self.folder, bool(ending)
        self.flush()
        if final and not is_outline(network._cfg):
            self._export()
        if network._record.best is None and (final or not self._dataset.valid):
            self.save_best()
        if kept := network._recipe.keep_checkpoints:
            network.save(folder.numbered(network.step))
            folder.keep_newest(kept)
        if final:
            self.reporter.write(ending)
        network.save(folder.last)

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
