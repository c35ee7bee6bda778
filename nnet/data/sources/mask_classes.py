"""Works out which class each value or colour in a data set's masks stands for."""

from collections.abc import Sequence
from typing import NamedTuple

from nnet._support.errors import Error, Fault, Place, printable
from nnet.data.sources.mask_files import WHITE, Seen
from nnet.data.sources.masked import check_class_count
from nnet.data.sources.reading import MaskCoding, Reading
from nnet.vision.masks import IGNORED, colour_of

MOST_NOTED = 12  # classes


class Classes(NamedTuple):
    coding: MaskCoding
    number: int
    of_masks: list[list[int]]  # for each mask, the class of each of its values


def classes_of(masks: Sequence[Seen], known: MaskCoding, named: int, reading: Reading) -> Classes:
    """`known` is a trained model's coding or a legend's, if there is either. `named` classes have
    names."""
    reading.used_keys.add("ignore_label")
    ignored, numbers = reading.keys.ignore_label, _numbers_in(masks)
    coding = known if any(known) else _coding_for(masks, numbers, ignored, named)
    readings = []  # each as what the masks hold, and the class of each such code
    if coding.colours:
        colours = [mask.colours for mask in masks]
        readings.append(
            (
                colours,
                _places(coding.colours)
                | {_ignored_colour(coding, colours, numbers, ignored): IGNORED},
            )
        )
    if numbers is not None and coding.values:
        readings.append((numbers, {IGNORED: IGNORED} | _places(coding.values) | {ignored: IGNORED}))
    if not readings:
        raise Error(
            f"{printable(masks[0].path)}: it is in colour, but the classes are known by numbers"
        )
    if numbers is not None and not any(known):  # a palette may give two classes one colour
        readings = readings[-1:]
    fitting = (pair for pair in readings if set().union(*pair[0]) <= pair[1].keys())
    codes, classes = next(fitting, readings[-1])
    for mask, own in zip(masks, codes, strict=True):
        if unknown := [code for code in own if code not in classes]:
            what = f"value {unknown[0]}" if codes is numbers else f"colour #{unknown[0]:06x}"
            fix = "correct the mask, or train for these classes with --fit-classes"
            reading.report(Fault(Place(printable(mask.path)), f"no class has its {what}", fix))
    of_masks = [[classes.get(code, IGNORED) for code in own] for own in codes]
    _note(
        coding.values if codes is numbers else [f"#{colour:06x}" for colour in coding.colours],
        reading,
    )
    _check_ignored(masks, of_masks, reading)
    check_class_count(count := max(map(len, coding)))
    return Classes(coding, count, of_masks)


def _ignored_colour(
    coding: MaskCoding,
    colours: list[list[int]],
    numbers: list[list[int]] | None,
    ignored: int | None,
) -> int | None:
    """In masks of colours, ignore_label is a grey or, if they have no such grey, a class's
    number."""
    if ignored is None:
        return None
    if numbers is not None and ignored in coding.values:
        return coding.colours[coding.values.index(ignored) % len(coding.colours)]
    has_grey = any(ignored * WHITE in own for own in colours)
    return (
        coding.colours[ignored]
        if not has_grey and 0 <= ignored < len(coding.colours)
        else ignored * WHITE
    )


def _check_ignored(masks: Sequence[Seen], of_masks: list[list[int]], reading: Reading) -> None:
    """255 is ignored by default, but in masks of 0 and 255 it is the object."""
    having = [(mask, own) for mask, own in zip(masks, of_masks, strict=True) if IGNORED in own]
    if reading.keys.ignore_label is not None or not having:
        return
    plain = [
        mask for mask, own in having if set(own) == {0, IGNORED} and 255 * WHITE in mask.colours
    ]
    if 2 * len(plain) > len(having):
        text = (
            "it holds only 0 and 255, where other masks or the model have class numbers and "
            "ignore 255"
        )
        fix = (
            "write its objects with their class's number or, if 255 does not count, set "
            "ignore_label=255"
        )
        reading.report(Fault(Place(printable(plain[0].path)), text, fix))
    reading.note(f"mask pixels of {IGNORED} do not count")


def _places(codes: Sequence[int]) -> dict[int | None, int]:
    return {code: place for place, code in enumerate(codes)}


def _numbers_in(masks: Sequence[Seen]) -> list[list[int]] | None:
    """Each mask's values as numbers, unless only their colours can tell the classes."""
    entries = {
        pair for m in masks if m.has_palette for pair in zip(m.values, m.colours, strict=True)
    }
    share_a_palette = len(dict(entries)) == len(entries)
    if share_a_palette and all(mask.has_palette for mask in masks):
        return [mask.values for mask in masks]
    if all(colour % WHITE == 0 for mask in masks for colour in mask.colours):
        return [[colour // WHITE for colour in mask.colours] for mask in masks]
    is_numbered = share_a_palette and not any(mask.is_colour for mask in masks)
    return [mask.values for mask in masks] if is_numbered else None


def _coding_for(
    masks: Sequence[Seen], numbers: list[list[int]] | None, ignored: int | None, named: int
) -> MaskCoding:
    if numbers is None:
        colours = {colour for mask in masks for colour in mask.colours}
        return MaskCoding((), tuple(sorted(colours - {-1 if ignored is None else ignored * WHITE})))
    found = set().union(*numbers) - {ignored}
    small = found - {IGNORED} if ignored is None and found - {0, IGNORED} else found
    if min(found, default=0) < 0:
        raise Error(f"the masks have the value {min(found)}; set ignore_label={min(found)}")
    # Class numbers may have gaps, but not such as 0, 128 and 255 have, nor any beyond the names.
    are_class_numbers = max(small, default=0) < min(IGNORED, named or 2 * len(small) + 20)
    values = tuple(range(max(small, default=0) + 1) if are_class_numbers else sorted(found))
    if all(mask.has_palette for mask in masks):
        palette = {
            v: c
            for m, own in zip(masks, numbers, strict=True)
            for v, c in zip(own, m.colours, strict=True)
        }
        return MaskCoding(values, tuple(palette.get(value, _drawn(value)) for value in values))
    is_visible = not are_class_numbers and values[-1] <= 255
    return MaskCoding(values, tuple(value * WHITE for value in values) if is_visible else ())


def _drawn(number: int) -> int:
    return int.from_bytes(colour_of(number))


def _note(codes: Sequence[object], reading: Reading) -> None:
    if list(codes) != list(range(len(codes))):
        listed = ", ".join(f"{code} as {number}" for number, code in enumerate(codes[:MOST_NOTED]))
        reading.note(f"the masks' classes are {listed}" + " and so on" * (len(codes) > MOST_NOTED))
