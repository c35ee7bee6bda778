"""Tells which kind of target a data set has, has it read so, and numbers its classes."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from nnet._support.errors import Error
from nnet.data.accounting import account_for_rest, warn_of_unused_keys
from nnet.data.box_layouts import holds_boxes, open_box_data
from nnet.data.layouts import Found, open_classes_data
from nnet.data.mask_layouts import holds_masks, open_mask_data
from nnet.data.numbering import numbered_alike, sorted_names, spelled, warn_of_mixed_kinds
from nnet.data.sources import Stored
from nnet.data.sources.boxes import Boxed, Boxes
from nnet.data.sources.coco import BACKGROUND
from nnet.data.sources.masked import Masked
from nnet.data.sources.outlined import UNCOUNTED, from_outlines
from nnet.data.sources.reading import Account, Reading
from nnet.data.sources.row_columns import SeveralLabels
from nnet.data.sources.rows import in_one_order

# For the kinds that have layouts of their own: how to tell one, and how to open it.
OWN_LAYOUTS = {"boxes": (holds_boxes, open_box_data), "masks": (holds_masks, open_mask_data)}
Numbered = tuple[Mapping[str, Stored], list[str]]


def find_splits(path: Path, reading: Reading) -> Found:
    """Where several kinds are wanted, the first serves unless the files show another."""
    first, *others = reading.wanted
    evident = (k for k, (holds, _) in OWN_LAYOUTS.items() if k in others and holds(path, reading))
    kind = reading.account.targets = next(evident, first)
    try:
        found = (OWN_LAYOUTS[kind][1] if kind in OWN_LAYOUTS else open_classes_data)(path, reading)
    except SeveralLabels:
        reading.account = Account(targets="labels")
        found = open_classes_data(path, reading)
    if not any(isinstance(source, Masked) for source in found.splits.values()):
        account_for_rest(found.splits, reading)  # pairing masks has accounted for all already
    return found


def with_numbered_classes(
    found: Found, given: list[str], first_label: int, reading: Reading, is_plain: bool
) -> Numbered:
    """The splits, and the names whose places are their classes' numbers."""
    splits, lead = found.splits, next(iter(found.splits.values()))
    if reading.targets in ("labels", "measurements"):
        numbered: Numbered = in_one_order(splits, given, reading)
    elif isinstance(lead, Masked):
        numbered = splits, given or spelled(found.names)
        if 0 < len(numbered[1]) < (count := lead.pixels.shape[1]):
            raise Error(
                f"the masks have {count} classes, and there are only {len(numbered[1])} "
                "names; name each, with the background first"
            )
    elif reading.targets == "masks":
        has_numbers = cast(Boxed, lead).boxes.classes is None
        lacks_background = not any(name.lower() in BACKGROUND for name in found.names or ())
        if has_numbers and lacks_background and given and given[0].lower() in BACKGROUND:
            given = given[1:]  # the files' numbers do not count it
        given = [*given, UNCOUNTED] if given and not has_numbers else given
        boxed, names = _numbered(found, given, first_label, reading, is_plain)
        numbered = from_outlines(cast(Mapping[str, Boxed], boxed), names, reading)
        reading.account.has_sorted_names = False
    else:
        numbered = _numbered(found, given, first_label, reading, is_plain)
    warn_of_unused_keys(reading)
    return numbered


def _numbered(
    found: Found, given: list[str], first_label: int, reading: Reading, is_plain: bool
) -> Numbered:
    """For a class of each image, or of each box."""
    boxed = {split: source for split, source in found.splits.items() if isinstance(source, Boxed)}
    labelled = {split: source.boxes for split, source in boxed.items()} or found.splits
    listed = (is_plain and found.all_names) or found.names
    own = spelled(listed) or sorted_names(labelled, as_text=is_plain)
    reading.account.has_sorted_names = bool(own) and not (given or found.names)
    if reading.account.has_sorted_names:
        warn_of_mixed_kinds(labelled, own)
    splits = numbered_alike(labelled, own, given or own, first_label, reading.report)
    splits |= {k: source.with_boxes(cast(Boxes, splits[k])) for k, source in boxed.items()}
    return splits, given or own
