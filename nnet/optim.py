"""Optimizers for a training loop of one's own. They make the same steps as a cfg's."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape, device_context, device_of, on_host
from nnet._support.errors import Error, whole_number
from nnet.backends import Backend, backend_for
from nnet.backends.base import Clock
from nnet.engine import optimizer as engine
from nnet.engine.weights import Block
from nnet.ir import operations as op
from nnet.ir.parameter import home_of
from nnet.layers import Parameter
from nnet.layers.base import Awaited
from nnet.layers.state import check_fit, checked_arrays
from nnet.layers.trainable import ParameterIndex, Trainable, is_incomplete, owners_in
from nnet.learner.learner import learner_of
from nnet.learner.saving import STORED_MOMENTS
from nnet.network import Network

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]

OWN_STATE: dict[str, Shape] = {"steps": (), "learning_rate": ()}


class _Bound(NamedTuple):
    """The update of some parameters. `key` changes when it must be bound again."""

    key: object
    backend: Backend
    clock: Clock
    update: engine.BoundUpdate


class Optimizer:
    """Updates a network, a layer, a parameter, or any collection of them.

    `learning_rate` may be changed between steps. `decay` is weight decay, and `clip_norm` the most
    that the whole gradient's length may be. Each parameter's `frozen` and `rate` are obeyed.
    """

    _awaited: Awaited | None = None
    _index: ParameterIndex | None = None

    def __init__(
        self, model: Trainable, learning_rate: float, rule: op.UpdateRule, clip_norm: float
    ) -> None:
        settings = {"learning_rate": learning_rate, "clip_norm": clip_norm, "decay": rule.decay}
        settings["epsilon"] = rule.epsilon
        shares = {"momentum": rule.momentum, "energy_momentum": rule.energy_momentum}
        for name, value in (settings | shares).items():
            _check_setting(name, value, 1 if name in shares else math.inf)
        self.learning_rate, self.steps = learning_rate, 0
        self._owners, self._clip_norm = owners_in(model), clip_norm
        self._optimizer = engine.Optimizer(rule)
        self._bound: _Bound | None = None

    def zero_grad(self) -> None:
        for parameter in self._parameters():
            parameter.zero_grad()

    def step(self) -> None:
        """Moves each parameter by its `grad`."""
        _check_setting("learning_rate", float(self.learning_rate), math.inf)
        if self._awaited and self._parameters():
            self._take_up(self._awaited)
        parameters = [p for p in self._parameters() if not p.frozen]
        if not parameters:
            why = "a layer has no parameters until its first call"
            why = why if self._owners else "it was given nothing; pass the layers themselves"
            why = "all parameters are frozen" if self._parameters() else why
            raise Error(f"there is nothing to update; {why}")
        key = [(id(p.value), p.rate) for p in parameters]  # taking a value tells its network
        if self._bound is None or self._bound.key != key:
            self._bound = self._bind(key, parameters)
        with self._bound.backend.active():
            if self._clip_norm:
                _clip([parameter.grad for parameter in parameters], self._clip_norm)
            self._bound.clock.start_step(self.steps, float(self.learning_rate), False)
            self._bound.update(self.steps)
        self.steps += 1

    def state_dict(self) -> dict[str, Array]:
        """Copies of `steps`, `learning_rate`, and each parameter's moments and count of updates."""
        optimizer = self._optimizer
        arrays = {
            "steps": np.array(self.steps),
            "learning_rate": np.array(self.learning_rate, float),
        }
        for parameter, name in self._parameters().items():
            for suffix, moment in zip(
                self._suffixes, optimizer.moments.get(parameter, ()), strict=False
            ):
                arrays[f"{name}.{suffix}"] = np.array(on_host(moment))[: parameter.size].reshape(
                    parameter.shape
                )
            if parameter in optimizer.moments:
                arrays[f"{name}.updates"] = np.array(optimizer.updates[parameter])
        return arrays | {
            name: array.copy()
            for name, array in (self._awaited or Awaited({}, False)).arrays.items()
        }

    def load_state_dict(self, arrays: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Goes on from a `state_dict`. If `strict`, it must have no other parameters' state.

        The state of parameters that do not exist yet is checked and taken up at the next step.
        """
        given = checked_arrays(arrays)
        own = {name: given.pop(name) for name in OWN_STATE if name in given}
        check_fit(OWN_STATE, own, strict)
        steps = whole_number("steps", own.get("steps", np.array(self.steps)).item(), least=0)
        rate = own.get("learning_rate", np.array(self.learning_rate)).item()
        _check_setting("learning_rate", rate, math.inf)
        awaited = Awaited(given, bool(strict))
        if any(map(is_incomplete, self._owners)):
            self._awaited = awaited
        else:
            self._take_up(awaited)
        self.steps, self.learning_rate = steps, rate

    @property
    def _suffixes(self) -> tuple[str, ...]:
        return STORED_MOMENTS[: self._optimizer.moments_used]

    def _take_up(self, awaited: Awaited) -> None:
        arrays, optimizer = awaited.arrays, engine.Optimizer(self._optimizer.rule)
        stored = {name.rpartition(".")[0] for name in arrays}
        names = {p: name for p, name in self._parameters().items() if name in stored}
        shapes: dict[str, Shape] = {f"{name}.updates": () for name in names.values()}
        shapes |= {
            f"{name}.{suffix}": p.shape for p, name in names.items() for suffix in self._suffixes
        }
        check_fit(shapes, arrays, awaited.strict)
        for parameter, name in names.items():
            moments = (
                arrays.get(f"{name}.{suffix}", np.zeros(parameter.shape))
                for suffix in STORED_MOMENTS
            )
            optimizer.moments[parameter] = engine.Moments(*(moment.ravel() for moment in moments))
            optimizer.updates[parameter] = int(arrays.get(f"{name}.updates", 0))
        self._optimizer, self._bound, self._awaited = optimizer, None, None

    def _parameters(self) -> dict[Parameter, str]:
        """Those that it trains, with their names."""
        self._index = self._index or ParameterIndex(self._owners)
        return {p: name for p, name in self._index.current().items() if p.role != "statistic"}

    def _bind(self, key: object, parameters: list[Parameter]) -> _Bound:
        device, *others = {device_of(parameter.value) for parameter in parameters}
        if others:
            raise Error(
                f"these parameters lie on {device} and {others[0]}; use an optimizer for each"
            )
        networks = [owner for owner in self._owners if isinstance(owner, Network)]
        backend = learner_of(networks[0]).model.runner.backend if networks else backend_for(device)
        blocks = list(dict.fromkeys(home_of(p) or Block.around(p) for p in parameters))
        with backend.active():
            clock, counts = backend.clock(0), dict.fromkeys(parameters, 1)
            return _Bound(
                key,
                backend,
                clock,
                engine.BoundUpdate(self._optimizer, blocks, counts, backend, clock),
            )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, under the names that the first release gave them."""
        optimizer = self._optimizer
        return {
            k: v for k, v in vars(self).items() if k not in ("_optimizer", "_bound", "_index")
        } | {
            "_rule": SimpleNamespace(**vars(optimizer.rule)),
            "_moments": {p: list(moments) for p, moments in optimizer.moments.items()},
            "_updates": optimizer.updates,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {k: v for k, v in state.items() if k not in ("_rule", "_moments", "_updates", "_plan")}
        )
        rule = {field.name: getattr(state["_rule"], field.name) for field in fields(op.UpdateRule)}
        self._optimizer, self._bound = engine.Optimizer(op.UpdateRule(**rule)), None
        self._optimizer.moments = {
            p: engine.Moments(*both) for p, both in state["_moments"].items()
        }
        self._optimizer.updates = Counter(state["_updates"])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: learning_rate={self.learning_rate:g}, step {self.steps}>"


def _check_setting(name: str, value: object, limit: float) -> None:
    if not isinstance(value, int | float | np.number) or not 0 <= float(value) < limit:
        raise Error(f"{name} must be at least 0 and below {limit}, not {value!r}")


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
