"""Keeps the Windows Python from two functions that Wine 8 lacks. It is no part of the wheel."""

import _winapi
import errno
import os


def refuse_link(*_: object, **__: object) -> None:
    """As Windows does without a privilege. Wine reports success, and makes no link."""
    raise OSError(errno.EINVAL, "Wine makes no symbolic links")


vars(os)["symlink"] = refuse_link
vars(_winapi).pop("CopyFile2", None)  # shutil does without
