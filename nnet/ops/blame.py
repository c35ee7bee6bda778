"""Puts the user's own line in front of an error in traced code."""

import inspect
import linecache
from types import FrameType

from nnet._support.errors import Error, Fault, Place, fault_of, printable

AT_LINE = "at the user's line"  # a kind of fault
LIBRARIES = "nnet", "numpy", "contextlib", "functools", "runpy", "threading", "typer", "click"


def blamed(error: Error, operation: str = "") -> Error:
    """The error, with the operation and the innermost line outside nnet, unless it has them."""
    fault, frame = fault_of(error), inspect.currentframe()
    if fault.kind == AT_LINE:
        return error
    while frame and _package_of(frame) in LIBRARIES:
        frame = frame.f_back
    text = f"{operation}: {fault}" if operation else str(fault)
    if frame is None:
        return type(error)(text)
    file, line = frame.f_code.co_filename, frame.f_lineno
    if code := linecache.getline(file, line).strip():
        text += f", in: {printable(code)}"
    return type(error)(Fault(Place(printable(file), line), text, kind=AT_LINE))


def _package_of(frame: FrameType) -> str:
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "")
    return str(module).partition(".")[0]
