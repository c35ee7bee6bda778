"""Takes back what a call has changed, if it is refused half way."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def undone_on_error(objects: Iterable[object]) -> Iterator[None]:
    """After an exception, these objects have their earlier attributes, and dicts, lists and sets
    among those their earlier items. The contents of arrays are not restored."""
    attributes = [vars(thing) for thing in objects]
    parts = [p for own in attributes for p in own.values() if type(p) in (dict, list, set)]
    containers: list[Any] = [*attributes, *parts]
    copies = [container.copy() for container in containers]
    try:
        yield
    except BaseException:
        for container, earlier in zip(containers, copies, strict=True):
            container.clear()  # in place, since other objects may share it
            (container.extend if isinstance(container, list) else container.update)(earlier)
        raise
