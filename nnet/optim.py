"""Optimizers for a training loop of one's own. They make the same steps as a cfg's."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nnet._support.arrays import Array, device_context, device_of, placed_like
from nnet._support.errors import Error
from nnet.backends import Backend, Reference, backend_for
from nnet.backends.base import Clock, Program
from nnet.engine.weights import ALIGNMENT, segment_for
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor
from nnet.layers import Layer, Parameter
from nnet.network import Network

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

Trainable = Network | Layer | Parameter | Iterable[Any]


class _Group(NamedTuple):
    """Parameters that have had equally many updates, which Adam corrects for."""

    first: Parameter
    clock: Clock
    programs: list[Program]


class Optimizer:
    """Updates a network, a layer, a parameter, or any collection of them.

    `learning_rate` may be changed between steps. `decay` is weight decay, and `clip_norm` the most
    that the whole gradient's length may be. Each parameter's `frozen` and `rate` are obeyed.
    """

    def __init__(
        self, model: Trainable, learning_rate: float, rule: op.UpdateRule, clip_norm: float
    ) -> None:
        settings = {"learning_rate": learning_rate, "clip_norm": clip_norm, "decay": rule.decay}
        settings["epsilon"] = rule.epsilon
        shares = {"momentum": rule.momentum, "energy_momentum": rule.energy_momentum}
        for name, value in (settings | shares).items():
            _check_setting(name, value, 1 if name in shares else math.inf)
        self.learning_rate, self.steps = learning_rate, 0
        self._owners, self._rule, self._clip_norm = list(_owners(model)), rule, clip_norm
        self._moments: dict[Parameter, list[Array]] = {}
        self._updates: Counter[Parameter] = Counter()  # fewer than `steps`, if it was once frozen
        self._plan: tuple[object, Backend, list[_Group]] | None = None

    def zero_grad(self) -> None:
        for parameter in self._parameters():
            parameter.zero_grad()

    def step(self) -> None:
        """Moves each parameter by its `grad`."""
        _check_setting("learning_rate", float(self.learning_rate), math.inf)
        parameters = [p for p in self._parameters() if not p.frozen]
        if not parameters:
            why = "a layer has no parameters until its first call"
            why = "all parameters are frozen" if self._parameters() else why
            raise Error(f"there is nothing to update; {why}")
        key = [(id(p.value), p.rate) for p in parameters]  # taking a value tells its network
        if self._plan is None or self._plan[0] != key:
            self._plan = key, *self._bind(parameters)
        _, backend, groups = self._plan
        with backend.active():
            if self._clip_norm:
                _clip([parameter.grad for parameter in parameters], self._clip_norm)
            for first, clock, programs in groups:
                clock.start_step(self._updates[first], float(self.learning_rate), False)
                for program in programs:
                    program()
        self._updates.update(parameters)
        self.steps += 1

    def _parameters(self) -> list[Parameter]:
        found: list[Parameter] = []
        for owner in self._owners:
            if isinstance(owner, Network):
                found += owner._executor.buffers.parameters.values()
            elif isinstance(owner, Layer):
                found += [parameter for _, parameter in owner._named_parameters()]
            else:
                found.append(owner)
        return [parameter for parameter in dict.fromkeys(found) if parameter.role != "statistic"]

    def _bind(self, parameters: list[Parameter]) -> tuple[Backend, list[_Group]]:
        device, *others = {device_of(parameter.value) for parameter in parameters}
        if others:
            raise Error(
                f"these parameters lie on {device} and {others[0]}; use an optimizer for each"
            )
        executors = [owner._executor for owner in self._owners if isinstance(owner, Network)]
        backend = executors[0].backend if executors else backend_for(device)
        flat = {p: (p.value.reshape(-1), p.grad.reshape(-1)) for p in parameters}
        for executor in executors:
            flat |= executor.buffers.padded()
        alike: dict[int, dict[Parameter, tuple[Array, Array]]] = {}
        for parameter in parameters:
            alike.setdefault(self._updates[parameter], {})[parameter] = flat[parameter]
        with backend.active():
            return backend, [self._group(members, backend) for members in alike.values()]

    def _group(self, members: Mapping[Parameter, tuple[Array, Array]], backend: Backend) -> _Group:
        clock, compiled, plain = backend.clock(0), list[op.Operation](), list[op.Operation]()
        for parameter, (value, grad) in members.items():
            fits_kernel = value.dtype == np.float32 and not value.size % ALIGNMENT
            (compiled if fits_kernel else plain).append(self._update(parameter, value, grad, clock))
        return _Group(next(iter(members)), clock, [backend.bind(compiled), Reference().bind(plain)])

    def _update(self, parameter: Parameter, value: Array, grad: Array, clock: Clock) -> op.Update:
        fresh = [np.zeros(value.size, value.dtype) for _ in range(2)]
        moments = [placed_like(moment, value) for moment in self._moments.get(parameter, fresh)]
        self._moments[parameter] = moments
        values, gradients, velocity, energy = map(Tensor.of, (value, grad, *moments))
        segments = (segment_for(parameter, self._rule, 0, value.size),)
        times = Tensor.of(clock.counters), Tensor.of(clock.scalars)
        return op.Update(values, gradients, velocity, energy, segments, self._rule, *times)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plan": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: learning_rate={self.learning_rate:g}, step {self.steps}>"


def _check_setting(name: str, value: object, limit: float) -> None:
    if not isinstance(value, int | float | np.number) or not 0 <= float(value) < limit:
        raise Error(f"{name} must be at least 0 and below {limit}, not {value!r}")


def _owners(model: Trainable) -> Iterator[Network | Layer | Parameter]:
    if isinstance(model, Network | Layer | Parameter):
        yield model
    elif isinstance(model, Iterable) and not isinstance(model, str | np.ndarray):
        for item in model.values() if isinstance(model, Mapping) else model:
            yield from _owners(item)
    else:
        raise Error(f"expected a network, layers or parameters, not a {type(model).__name__}")


def _clip(gradients: list[Array], limit: float) -> None:
    with device_context(gradients[0]):
        flat = (gradient.reshape(-1) for gradient in gradients)
        length = math.sqrt(sum(float(np.einsum("i,i", g, g, dtype=float)) for g in flat))
        if length > limit:
            for gradient in gradients:
                gradient *= limit / length


class SGD(Optimizer):
    """velocity = momentum * velocity + gradient, and value -= learning_rate * velocity.
    `decay` spares biases and batch-norm scales."""

    def __init__(
        self,
        model: Trainable,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        decay: float = 0.0,
        nesterov: bool = False,
        clip_norm: float = 0.0,
    ) -> None:
        rule = op.UpdateRule("sgd", decay, momentum, bool(nesterov))
        super().__init__(model, learning_rate, rule, clip_norm)


class Adam(Optimizer):
    """`momentum` and `energy_momentum` are β1 and β2. `decay` is added to every gradient."""

    _method: ClassVar[Literal["adam", "adamw"]] = "adam"

    def __init__(
        self,
        model: Trainable,
        learning_rate: float = 0.001,
        momentum: float = 0.9,
        energy_momentum: float = 0.999,
        epsilon: float = 1e-8,
        decay: float = 0.0,
        clip_norm: float = 0.0,
    ) -> None:
        rule = op.UpdateRule(self._method, decay, momentum, False, energy_momentum, epsilon)
        super().__init__(model, learning_rate, rule, clip_norm)


class AdamW(Adam):
    """Adam whose `decay` shrinks the weights directly, and spares biases and batch-norm scales."""

    _method = "adamw"
