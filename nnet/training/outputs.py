"""What a run writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnet._support.errors import Error, Fault, OutputError, printable, warn
from nnet._support.files import write_text
from nnet.data import Dataset
from nnet.data.sources import Subset
from nnet.formats.weights import is_in_darknet
from nnet.layers import Standardize
from nnet.layers.base import named_parameters
from nnet.layers.layer import RESERVED_KINDS, is_nnets_own
from nnet.learner.learner import Learner
from nnet.learner.saving import save
from nnet.training.reporting import Reporter
from nnet.training.run_folder import RunFolder

UNWRITTEN_STEPS = 20  # at most


class Outputs:
    def __init__(self, learner: Learner, dataset: Dataset, folder: RunFolder) -> None:
        self._learner, self._dataset, self.folder = learner, dataset, folder
        self._unwritten: list[dict[str, Any]] = []
        self.reporter = Reporter(learner, dataset.valid, folder.path)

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
        logged = self._learner.state.step - (self._learner.state.unvalidated_loss is not None)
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
            save(self._learner, self.folder.best)

    def save(self, ending: str | None) -> None:
        self.flush()
        with self._writing():
            self._save(ending)

    def _save(self, ending: str | None) -> None:
        """The last checkpoint goes last: a run that it calls finished has all its files."""
        learner, folder, final = self._learner, self.folder, bool(ending)
        if final and learner.has_cfg:
            self._export()
        is_unsolved = learner.recipe.solve_head != "no" and not learner.state.step
        if learner.state.best is None and (final or not self._dataset.valid) and not is_unsolved:
            save(learner, folder.best)
        if kept := learner.recipe.keep_checkpoints:
            save(learner, folder.numbered(learner.state.step))
            folder.keep_newest(kept)
        if final:
            self.reporter.write(ending)
        save(learner, folder.last)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """A file that cannot be written fails the run, which is then told where it can go on."""
        try:
            self.folder.check_is_there()
            yield
        except Error as error:
            kept = f"{printable(self.folder.last)} is whole, and --resume goes on from it"
            raise OutputError(Fault(None, str(error), kept * self.folder.last.exists())) from error

    def _export(self) -> None:
        learner, folder = self._learner, self.folder.path
        names = learner.model.names or []
        classes = learner.task.classes if learner.task.predicts_classes else 0
        names = [*names, *map(str, range(len(names), classes))]
        write_text(folder / "final.names", "".join(f"{printable(name)}\n" for name in names))
        save(learner, folder / "final.cfg")
        layers = [node.layer for node in learner.model.graph.nodes]
        later = [layer for layer in layers if layer.kind not in RESERVED_KINDS]
        if not any(any(named_parameters(layer)) for layer in later):
            save(learner, folder / "final.weights")
        elif all(is_nnets_own(type(layer)) for layer in later):
            return  # such a cfg was never meant for Darknet
        if custom := [layer for layer in later if not is_nnets_own(type(layer))]:
            warn(f"Darknet has no [{custom[0].kind}] layer, so use last.safetensors, not final.*")
        elif unknown := [layer for layer in layers if not is_in_darknet(layer)]:
            warn(f"Darknet has no {unknown[0]!r}, so final.* give these results in nnet only")
        elif isinstance(layers[0], Standardize):
            warn("Darknet does not normalise its input, so final.* give these results in nnet only")
