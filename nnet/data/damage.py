"""What happens at an image that cannot be read: the keys `damaged` and `max_damaged`."""

from nnet._support.errors import DamagedImage, Error, warn

DAMAGED = ("stop", "skip")
HOW_TO_SKIP = "mend it, or set damaged=skip"


def most_damaged(policy: str, max_damaged: int | None, images: int) -> int:
    """How many of so many images may be skipped."""
    allowed = max(10, images // 100) if max_damaged is None else max_damaged
    return allowed if policy == "skip" else 0


def check_damage(damaged: dict[int, str], most: int, images: int) -> None:
    if len(damaged) > most or len(damaged) == images:
        limit = f"more than max_damaged={most}" if len(damaged) > most else "all of them"
        raise DamagedImage(
            f"{list(damaged.values())[-1]}; that makes {len(damaged)} damaged images, {limit}. "
            "`nnet check` lists them"
        )


class Damage:
    """Counts the faults of a prediction over so many inputs."""

    def __init__(self, policy: str, max_damaged: int | None, inputs: int) -> None:
        self._most, self._inputs = most_damaged(policy, max_damaged, inputs), inputs
        self.skipped = 0

    def skip(self, error: Error) -> None:
        """Warns of the fault or, if it may not be skipped, raises it."""
        if not isinstance(error, DamagedImage) or (self._inputs == 1 and not self._most):
            raise error
        if not self._most:
            raise DamagedImage(f"{error}; {HOW_TO_SKIP}") from error.__cause__
        self.skipped += 1
        if self.skipped > self._most:
            raise DamagedImage(f"{error}; that makes more than max_damaged={self._most}")
        warn(f"skipping {error}")
