"""Saves a run: as it goes, at its end, and when something cuts it short."""

import tempfile
from contextlib import suppress
from pathlib import Path

from nnet._support.errors import Error, Fault, OutputError, TrainingError, printable
from nnet._support.files import cache_folder
from nnet._support.ranks import Ranks
from nnet.data import Batch, Loader
from nnet.learner.learner import Learner
from nnet.learner.saving import save
from nnet.training import continuity
from nnet.training.diagnosis import diagnose
from nnet.training.outputs import Outputs
from nnet.training.run_folder import LAST
from nnet.training.validation import pool_skipped

CALMER = "Try a lower learning_rate, burn_in= or clip_norm="


class Diverged(TrainingError):
    """A run whose loss or weights are not finite. All that was worth saving has been saved."""

    summary = ""  # what happened, without the images at fault or any advice


class Saver:
    """Saves a run. All ranks make the same calls, except `rescue`; only the leader has
    `outputs`."""

    def __init__(
        self, learner: Learner, loader: Loader, ranks: Ranks, outputs: Outputs | None, last: Path
    ) -> None:
        self._learner, self._loader, self._ranks = learner, loader, ranks
        self._outputs, self._last = outputs, last
        self._saved_step = learner.state.step

    @property
    def has_unsaved_steps(self) -> bool:
        return self._learner.state.step != self._saved_step

    def save(self, ending: str | None) -> None:
        """No rank returns before the files are whole. One that left earlier could end the job."""
        learner, ranks = self._learner, self._ranks
        if not learner.model.runner.weights.are_finite():
            raise self.diverged(f"the weights are not finite after step {learner.state.step}")
        continuity.keep_in_step(learner, ranks)
        learner.state.skipped = sorted(set().union(*ranks.gather(set(self._loader.skipped))))
        with ranks.sharing_errors():
            if self._outputs:
                self._outputs.save(ending)
        self._saved_step = learner.state.step
        if not ending:
            pool_skipped(self._loader, ranks)

    def rescue(self, error: OutputError) -> None:
        """Saves to the user's cache after the run's own folder has failed, and says so on the
        error."""
        learner = self._learner
        if not (
            self._outputs and self.has_unsaved_steps and learner.model.runner.weights.are_finite()
        ):
            return
        state, best = learner.state, (learner.state.best, learner.state.best_loss)
        # The best checkpoint stays behind, so a run that goes on from here must find another.
        state.best = state.best_loss = None
        with suppress(Error, OSError):
            (home := cache_folder() / "rescued").mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix=f"{learner.file.stem}-", dir=home))
            try:
                save(learner, folder / LAST)
            except Error:
                folder.rmdir()
                raise
            where = printable(folder)
            error.add_note(
                f"step {learner.state.step} is saved instead in {where}, for --out with --resume"
            )
        state.best, state.best_loss = best

    def diverged(self, what: str, batch: Batch | None = None) -> Diverged:
        """Makes the error for a run that has diverged; all ranks call this together. If the data is
        at fault, the weights are sound, and are saved."""
        own = diagnose(self._learner, self._loader.source, batch) if batch else None
        found = max(self._ranks.gather(own), key=lambda found: found.certainty if found else -1)
        summary = what + (found.clause if found and not found.blames_data else "")
        what += found.clause if found else ""
        blames_data = bool(found and found.blames_data)
        if blames_data and self.has_unsaved_steps:
            self.save(f"failed: {what}")
        with self._ranks.sharing_errors():
            if self._outputs:
                self._outputs.flush()
                self._outputs.reporter.write(f"failed: {what}")
        kept = "nothing was saved"
        if self._ranks.gather(self._last.exists())[0]:
            kept = f"{printable(self._last)} holds the last good state"
        diverged = Diverged(
            Fault(None, what, f"{kept}. {'Mend the data' if blames_data else CALMER}")
        )
        diverged.summary = summary
        return diverged
