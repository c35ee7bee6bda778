"""How far a run has come through its recipe."""

from dataclasses import dataclass, field


@dataclass
class RunRecord:
    """The counts and scores of a run, and what data it has had."""

    seed: int = 0
    step: int = 0
    seen: int = 0  # images
    length: int = 0  # the run's steps
    data: str | None = None
    images: int = 0  # in the training split
    best: float | None = None  # the run's best value of its metric
    best_loss: float | None = None  # of the best checkpoint, which breaks ties
    unimproved: int = 0  # validations since the metric was last beaten
    fingerprints: dict[str, str] = field(default_factory=dict)  # of what decides the batches
    valid_fingerprint: str | None = None  # of the images that `best` was scored on
    unvalidated_loss: float | None = None  # of the last step, if its validation was cut short
    skipped: list[int] = field(default_factory=list)  # damaged training images

    def check(self) -> None:
        """Raises TypeError unless the values, which a file gave, are of the right kinds."""
        counts = self.seed, self.step, self.seen, self.length, self.images, self.unimproved
        texts = [self.data or "", self.valid_fingerprint or "", *self.fingerprints.values()]
        scores = self.best, self.best_loss, self.unvalidated_loss
        if not (
            all(isinstance(count, int) and 0 <= count < 2**63 for count in (*counts, *self.skipped))
            and all(isinstance(text, str) for text in texts)
            and all(isinstance(score, int | float | None) for score in scores)
        ):
            raise TypeError("a value in its record is of the wrong kind")
