"""The TrainState. It knows nothing of files."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, fields

from nnet.engine.optimizer import Optimizer
from nnet.learner.average import MovingAverage
from nnet.recipes.progress import RunRecord


@dataclass
class TrainState(RunRecord):
    """All that training remembers besides the weights."""

    optimizer: Optimizer = field(kw_only=True)
    average: MovingAverage | None = None

    def record(self) -> RunRecord:
        return RunRecord(**{part.name: getattr(self, part.name) for part in fields(RunRecord)})

    def take_up(self, record: RunRecord) -> None:
        vars(self).update(vars(record))

    def restart(self) -> None:
        """Forgets the run, but not its data."""
        if self.step:
            self.optimizer.forget()
            self.average = None
        self.step = self.seen = self.unimproved = 0
        self.best = self.best_loss = self.unvalidated_loss = None
        self.skipped = []

    def average_in_use(self) -> AbstractContextManager[None]:
        """Inside, the model has the moving average as its weights, if there is one."""
        return self.average.in_use() if self.average else nullcontext()
