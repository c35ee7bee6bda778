"""Says what copies among a data set's images mean: leaks between splits, and labels that clash."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import warn
from nnet.data.sources import Source, Stored, describe, whole
from nnet.data.sources.boxes import Boxed
from nnet.data.sources.reading import counted

Groups = Sequence[list[int]]  # of indices that count through all of the splits

SAME_PLACE = 0.02  # of an image's side, by which two copies' boxes may differ
MOST_NAMED = 6  # images of a group


@dataclass(frozen=True)
class Audit:
    """`copies` have the same bytes. `alike` have the same picture, and are not just one group of
    copies."""

    splits: Mapping[str, Source]
    copies: Groups
    alike: Groups = ()

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *map(len, self.splits.values())]).tolist()

    def _item(self, index: int) -> tuple[str, int]:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        return list(self.splits)[number], index - self._starts[number]

    @cached_property
    def _groups(self) -> Groups:
        within = {index for group in self.alike for index in group}
        return [*(group for group in self.copies if group[0] not in within), *self.alike]

    @cached_property
    def shared(self) -> Groups:
        """The groups with images in several splits."""
        return [g for g in self._groups if self._item(g[0])[0] != self._item(g[-1])[0]]

    @cached_property
    def clashing(self) -> Groups:
        """Those whose images have different labels."""
        return [group for group in self._groups if self._clashes(group)]

    def _clashes(self, group: list[int]) -> bool:
        targets = []
        for split, index in map(self._item, group):
            base, (pick,) = whole(self.splits[split], np.array([index]))
            if not isinstance(base, Stored):
                return False
            targets.append(np.asarray(base.target(pick), float))
        if not isinstance(base, Boxed):
            return not all(np.array_equal(targets[0], other, equal_nan=True) for other in targets)
        return not all(_have_same_boxes(targets[0], other) for other in targets[1:])

    def named(self, group: list[int], most: int = MOST_NAMED) -> str:
        """With the last image among them, since that is in another split if any is."""
        shown = [*group[: min(most, len(group)) - 1], group[-1]]
        names = [f"{describe(self.splits[s], n)} ({s})" for s, n in map(self._item, shown)]
        return " = ".join(names) + f", and {len(group) - most:,} more" * (len(group) > most)

    def findings(self) -> Iterator[tuple[str, Groups]]:
        yield "exact duplicates", self.copies
        yield "near duplicates, as when saved again or resized", self.alike
        yield "shared between splits", self.shared
        yield "equal, with different labels", self.clashing

    def warn(self) -> None:
        if shared := [group for group in self.shared if self._item(group[0])[0] == "train"]:
            warn(
                f"the splits share {counted(len(shared), 'image')}, so scores will be too good: "
                + self.named(shared[0], 2)
                + "; `nnet check` lists them" * (len(shared) > 1)
            )
        if clashing := self.clashing:
            warn(
                f"equal images have different labels: {self.named(clashing[0], 2)}"
                + f"; `nnet check` lists all {len(clashing):,} cases" * (len(clashing) > 1)
            )


def _have_same_boxes(first: Array, second: Array) -> bool:
    if len(first) != len(second) or not len(first):
        return len(first) == len(second)
    is_near = abs(first[:, None] - second).max(2) <= SAME_PLACE
    return bool(is_near.any(0).all() and is_near.any(1).all())
