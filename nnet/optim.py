"""Optimizers for a training loop of one's own. They make the same steps as a cfg's."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from nnet._support.arrays import Array, device_context, device_of
from nnet._support.errors import Error
from nnet.backends import Backend, backend_for
from nnet.backends.base import Clock
from nnet.engine import optimizer as engine
from nnet.engine.weights import Block
from nnet.ir import operations as op
from nnet.layers import Layer, Parameter
from nnet.layers.base import parameters_of
from nnet.learner.learner import learner_of
from nnet.network import Network

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

Trainable = Network | Layer | Parameter | Iterable[Any]


class _Bound(NamedTuple):
    """The updates of some parameters. `key` changes when they must be bound again."""

    key: object
    backend: Backend
    clock: Clock
    updates: list[engine.BoundUpdate]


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
        self._owners, self._clip_norm = list(_owners(model)), clip_norm
        self._optimizer = engine.Optimizer(rule)
        self._bound: _Bound | None = None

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
        if self._bound is None or self._bound.key != key:
            self._bound = self._bind(key, parameters)
        with self._bound.backend.active():
            if self._clip_norm:
                _clip([parameter.grad for parameter in parameters], self._clip_norm)
            self._bound.clock.start_step(self.steps, float(self.learning_rate), False)
            for update in self._bound.updates:
                update(self.steps)
        self.steps += 1

    def _parameters(self) -> list[Parameter]:
        found: list[Parameter] = []
        for owner in self._owners:
            if isinstance(owner, Network):
                found += learner_of(owner).model.runner.weights.parameters.values()
            else:
                found += parameters_of(owner) if isinstance(owner, Layer) else [owner]
        return [parameter for parameter in dict.fromkeys(found) if parameter.role != "statistic"]

    def _bind(self, key: object, parameters: list[Parameter]) -> _Bound:
        device, *others = {device_of(parameter.value) for parameter in parameters}
        if others:
            raise Error(
                f"these parameters lie on {device} and {others[0]}; use an optimizer for each"
            )
        runners = [learner_of(o).model.runner for o in self._owners if isinstance(o, Network)]
        backend = runners[0].backend if runners else backend_for(device)
        homes = {p: runner.weights for runner in runners for p in runner.weights.ranges}
        blocks: defaultdict[Block, dict[Parameter, int]] = defaultdict(dict)
        for parameter in parameters:
            blocks[homes.get(parameter) or Block.around(parameter)][parameter] = 1
        with backend.active():
            clock = backend.clock(0)
            updates = [
                engine.BoundUpdate(self._optimizer, block, members, backend, clock)
                for block, members in blocks.items()
            ]
        return _Bound(key, backend, clock, updates)

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, under the names that the first release gave them."""
        optimizer = self._optimizer
        return {k: v for k, v in vars(self).items() if k not in ("_optimizer", "_bound")} | {
            "_rule": SimpleNamespace(**vars(optimizer.rule)),
            "_moments": {p: list(moments) for p, moments in optimizer.moments.items()},
            "_updates": optimizer.updates,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {k: v for k, v in state.items() if k not in ("_rule", "_moments", "_updates", "_plan")}
        )
        self._optimizer, self._bound = engine.Optimizer(op.UpdateRule(**vars(state["_rule"]))), None
        self._optimizer.moments = {
            p: engine.Moments(*both) for p, both in state["_moments"].items()
        }
        self._optimizer.updates = Counter(state["_updates"])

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
    """Adam, with β1 as `momentum` and β2 as `energy_momentum`. `decay` adds to every gradient."""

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
