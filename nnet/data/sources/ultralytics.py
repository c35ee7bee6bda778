"""The .yaml files in which Ultralytics and Roboflow describe a data set."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nnet._support.errors import Error, printable
from nnet._support.files import beside, find, find_by_tail, read_text
from nnet.data.sources.splits import SPLITS, split_within

NOTHING = ("", "~", "null", "None")


class Description(NamedTuple):
    places: dict[str, list[Path]]  # each split's folders, lists or images
    names: list[str] | None
    has_keypoints: bool  # which follow each box


def read_yaml(path: Path) -> Description:
    try:
        keys: Any = yaml.load(read_text(path), yaml.BaseLoader)  # so that a class "no" stays text
        folders = [str(beside(keys.get("path") or ".", path)), str(path.parent), ""]
        names = keys.get("names")
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        places = {
            SPLITS[key]: [
                _place(item, folders, path.parent)
                for item in (value if isinstance(value, list) else [value])
            ]
            for key, value in keys.items()
            if key in SPLITS and value and value not in NOTHING
        }
        if not places or isinstance(names, str):
            raise KeyError
        if names and not all(name.strip() for name in names):
            raise Error(f"{printable(path)}: one of its names: is empty")
        if names and keys.get("nc", "") not in ("", str(len(names))):
            raise Error(
                f"{printable(path)}: it has nc: {printable(str(keys['nc']))}, but {len(names)} "
                "names; make them agree"
            )
        return Description(places, names or None, "kpt_shape" in keys)
    except yaml.YAMLError as error:
        raise Error(
            f"{printable(path)}: this is not YAML: {printable(' '.join(str(error).split()))}"
        ) from None
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise Error(
            f"{printable(path)}: expected paths after train: and val:, and a list after names:"
        ) from None


def _place(text: str, folders: list[str], home: Path) -> Path:
    """Roboflow starts its paths with a ../ that is not meant."""
    found = find(text.removeprefix("../"), folders) or find(text, folders)
    if not found and (tail := find_by_tail(text, home)):
        # Without its split's name, an end such as images/ could be any split's.
        found = tail if split_within(Path(tail), home) == split_within(Path(text), Path()) else None
    return Path(found or text)
