"""Tells a folder's masks from its images by their names, and finds each image's own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from nnet._support.errors import Error, printable
from nnet.data.sources.folders import stem_of
from nnet.data.sources.splits import split_named, words_of

MASK_FOLDER = re.compile(
    r"masks?|labels?|(train|val|test)?ann(ot(ation)?s?)?|gts?|groundtruths?|truth|seg(s|mentations?)?|trimaps?|targets?|manual"
)
IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)|photos?|pictures?|inputs?")
# Other pictures that data sets keep beside their masks.
OTHERS = re.compile(r"segmentationobject|visuali[sz]ation|_instanceids$|gt(fine|coarse)_color$")
MASK_NAME = re.compile(
    r"^(mask|label|gt)[-_ ]?|[-_. ](masks?|seg|segmentation|gt|labels?|lab|l|p|anno|manual1?"
    r"|gt(fine|coarse)_labelids)$"
)
IMAGE_NAME = re.compile(r"^(image|img)[-_ ]?|[-_. ](image|img|sat|rgb|leftimg8bit|training|test)$")


class Picture(NamedTuple):
    path: str
    folders: tuple[str, ...]  # between the root and the file
    stem: str  # in lower case

    @classmethod
    def under(cls, root: Path, path: str) -> "Picture":
        *folders, name = Path(path).relative_to(root).parts
        return cls(path, tuple(folders), stem_of(name).lower())

    @property
    def split(self) -> str | None:
        return next(filter(None, map(split_named, reversed(self.folders))), None)

    @property
    def is_other(self) -> bool:
        return any(OTHERS.search(name.lower()) for name in (*self.folders, self.stem))


def names_masks(folder: str) -> bool:
    return any(map(MASK_FOLDER.fullmatch, words_of(folder)))


@lru_cache(4096)
def are_for_masks(folders: tuple[str, ...]) -> bool:
    """The innermost folder decides that is named for masks or for images."""
    for name in reversed(folders):
        if names_masks(name) or any(map(IMAGE_FOLDER.fullmatch, words_of(name))):
            return names_masks(name)
    return False


def parted(pictures: Sequence[Picture]) -> tuple[list[Picture], list[Picture]]:
    """The images and the masks. A file that is only named like a mask must have its image."""
    pictures = [picture for picture in pictures if not picture.is_other]
    levels = zip(*{picture.folders for picture in pictures}, strict=False)
    top = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))  # an archive's wrappers
    apart = {picture for picture in pictures if are_for_masks(picture.folders[top:])}
    rest = [picture for picture in pictures if picture not in apart]
    stems = {form for p in rest for form in (p.stem, IMAGE_NAME.sub("", p.stem))}
    named = {p for p in rest if (bare := MASK_NAME.sub("", p.stem)) != p.stem and bare in stems}
    named = set() if len(apart) > len(named) else named  # then these are images such as 1_l.jpg
    return [p for p in rest if p not in named], [p for p in pictures if p in apart or p in named]


@lru_cache(4096)
def _place(folders: tuple[str, ...]) -> tuple[str, ...]:
    """What a path says besides whether it has images or masks."""
    words = (word for name in folders for word in (*words_of(name), *re.findall("[0-9]+", name)))
    return tuple(w for w in words if not (MASK_FOLDER.fullmatch(w) or IMAGE_FOLDER.fullmatch(w)))


class MaskIndex:
    def __init__(self, masks: Sequence[Picture]) -> None:
        self._by_stem: dict[str, list[Picture]] = defaultdict(list)
        self._by_bare_stem: dict[str, list[Picture]] = defaultdict(list)
        for mask in masks:
            self._by_stem[mask.stem].append(mask)
            self._by_bare_stem[MASK_NAME.sub("", mask.stem)].append(mask)

    def mask_of(self, image: Picture) -> Picture | None:
        """Among masks of its name, that in the folders most like its own."""
        bare = self._by_bare_stem
        named = self._by_stem.get(image.stem) or bare.get(image.stem)
        named = named or bare.get(IMAGE_NAME.sub("", image.stem), [])
        named = [m for m in named if None in (m.split, image.split) or m.split == image.split]

        def likeness(mask: Picture) -> int:
            return -len(set(_place(mask.folders)) ^ set(_place(image.folders)))

        best = [mask for mask in named if likeness(mask) == max(map(likeness, named))]
        if len(best) > 1:
            raise Error(
                f"{printable(image.path)}: its mask could be {printable(best[0].path)} or "
                f"{printable(best[1].path)}; keep one, or choose with mask_folder="
            )
        return best[0] if best else None
