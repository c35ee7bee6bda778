"""Accounts for all that a data set's folder holds."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from nnet._support.errors import Fault, printable, warn
from nnet._support.files import find
from nnet._support.system import is_whole, real_path, slashed, whole_path
from nnet.data.sources import Files, Stored
from nnet.data.sources.folders import Folder
from nnet.data.sources.masks import look_like_masks
from nnet.data.sources.reading import Reading, counted, homes_of
from nnet.data.sources.splits import may_hold_masks, split_within


def warn_of_unused_keys(reading: Reading) -> None:
    for key, value in vars(reading.keys).items():
        if value is not None and key not in reading.used_keys:
            warn(f"{key}= has no effect on this data")


def account_for_rest(splits: Mapping[str, Stored], reading: Reading) -> None:
    """Enters the images that no split has."""
    _check_borrowed(splits, reading)
    files = [source for source in splits.values() if isinstance(source, Files)]
    if not (root := reading.root) or not files:
        return
    if unread := root.unread():
        reading.leave_out("files in formats that are not read", f"{printable(root.path)}: {unread}")
    if len(reading.lists) > 1:  # else only one split was asked for
        _enter_unused(_unused(root, files), root, reading)


def _check_borrowed(splits: Mapping[str, Stored], reading: Reading) -> None:
    """An image in train/ may be a validation list's, but not if it is a training image too."""
    if not reading.borrowed or not isinstance(train := splits.get("train"), Files):
        return
    taken = {whole_path(find(path, train.folders) or path) for path in train.paths}
    for split, source in splits.items():
        for index, path in enumerate(source.paths if isinstance(source, Files) else ()):
            if split != "train" and path in reading.borrowed and path in taken:
                text = f"{source.describe(index)}: only a training image has this name; "
                text += f"are the {split} images missing?"
                if split == "test" and "valid" in splits:
                    warn(text)
                else:
                    reading.report(Fault(None, text))
                break


def _unused(root: Folder, sources: list[Files]) -> list[str]:
    named = {path for source in sources for path in source.paths}
    if len(named) == sum(len(folder.images) for folder in root.walk()):
        return []  # a name that leads nowhere is a fault of its own
    home, prefix = f"{whole_path(root.path)}/", f"{slashed(root.path)}/"
    unused = {home + path.removeprefix(prefix): path for path in root.image_paths()}
    for source in sources:
        first = f"{whole_path(source.folders[0])}/"
        for path in source.paths:
            if unused.pop(path if is_whole(path) else first + path, None) is None:
                unused.pop(whole_path(find(path, source.folders) or path), None)
    if unused and root.path.resolve() != Path(home):  # a list may have the paths without the link
        real = {real_path(find(p, s.folders) or p) for s in sources for p in s.paths}
        return [path for path in unused.values() if real_path(path) not in real]
    return list(unused.values())


def _enter_unused(paths: Iterable[str], root: Folder, reading: Reading) -> None:
    def kind_of(folder: Path) -> str:
        own = reading.folder(folder)
        images = [f"{slashed(folder)}/{name}" for name in own.images]
        if reading.has_masks_in(own) or (
            may_hold_masks(folder, root.path) and look_like_masks(images)
        ):
            return "masks"
        return "test" if reading.skips_test and split_within(folder, root.path) == "test" else ""

    kinds: dict[str, str] = {}
    groups: dict[str, list[str]] = {}
    for path in paths:
        if (folder := path.rpartition("/")[0]) not in kinds:
            kinds[folder] = kind_of(Path(folder))
        groups.setdefault("masks" if path in reading.masks else kinds[folder], []).append(path)
    if masks := groups.get("masks"):
        reading.leave_out(
            f"{counted(len(masks), 'image')} taken for masks, in {homes_of(masks, root.path)}"
        )
    if rest := groups.get(""):
        homes = homes_of(rest, root.path)
        reading.leave_out(
            f"{counted(len(rest), 'image')} in no split, in {homes}",
            f"{printable(root.path)}: the images in {homes} are passed over, {len(rest):,} in all, "
            "as no split has them with a label; a split is train/, valid/ or test/, or a list or a "
            "table of that name",
        )
