"""A function that was called while a network was built, as one of that network's layers."""

from typing import Any

import numpy as np

from nnet._support.arrays import on_host
from nnet._support.errors import Error
from nnet.ir.operand import FUNCTIONS_BY_NAME
from nnet.ir.parameter import Parameter
from nnet.layers.layer import Layer, register
from nnet.ops.dispatch import Images, Placeholder
from nnet.ops.value import Value


@register("function")
class Function(Layer):
    """Calls a function of nnet.ops by its name, or a layer or a network, with arguments that
    `described` has written down. Of several results, it gives number `part`."""

    def __init__(
        self, function: Any, by_place: list[Any], by_name: dict[str, Any], part: int | None = None
    ) -> None:
        super().__init__()
        if isinstance(function, str) and function not in FUNCTIONS_BY_NAME:
            raise Error(f"there is no function {function!r}")
        self.function, self.by_place, self.by_name, self.part = function, by_place, by_name, part

    def call(self, *inputs: Value) -> Any:
        function = (
            FUNCTIONS_BY_NAME[self.function] if isinstance(self.function, str) else self.function
        )
        by_name = {name: _revived(argument, inputs) for name, argument in self.by_name.items()}
        found = function(*_revived(self.by_place, inputs), **by_name)
        return found if self.part is None else found[self.part]


def described(argument: Any, inputs: list[Placeholder]) -> Any:
    """An argument as values that JSON can hold. Placeholders are added to `inputs`."""
    match argument:
        case Placeholder():
            inputs.append(argument)
            return {"input": len(inputs) - 1}
        case Images():
            inputs.append(argument.placeholder)
            return {"images": len(inputs) - 1}
        case list():
            return [described(item, inputs) for item in argument]
        case tuple():
            return {"tuple": described(list(argument), inputs)}
        case slice():
            return {"slice": described([argument.start, argument.stop, argument.step], inputs)}
        case Parameter():
            raise Error(
                "a network trains only its layers' parameters; make this one in a layer's build"
            )
        case bool() | int() | float() | str() | None:
            return argument
    if argument is ...:
        return {"ellipsis": None}
    if (array := np.asarray(on_host(argument))).dtype.kind not in "fiub":
        raise Error(f"expected numbers, not a {type(argument).__name__}")
    return {"array": array.tolist()} if array.ndim else array.item()


def _revived(description: Any, inputs: tuple[Value, ...]) -> Any:
    match description:
        case {"input": number}:
            return inputs[number]
        case {"images": number}:
            return inputs[number].shape[0]
        case {"tuple": items}:
            return tuple(_revived(items, inputs))
        case {"slice": items}:
            return slice(*_revived(items, inputs))
        case {"array": items}:
            return np.array(items)
        case {"ellipsis": _}:
            return ...
        case list():
            return [_revived(item, inputs) for item in description]
    return description
