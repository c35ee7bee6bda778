"""A network as a scikit-learn classifier or regressor."""

import math
import tempfile
from collections.abc import Mapping
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet import layers
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, import_extra
from nnet._support.undo import undone_on_error
from nnet.backends import backend_for
from nnet.learner.building import Layers, assemble
from nnet.learner.learner import learner_of
from nnet.learner.loading import Request
from nnet.network import Network
from nnet.training.entry import train

import_extra("sklearn", "sklearn", "an estimator, such as NetClassifier,")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

DEFAULTS: dict[str, Any] = {
    "optimizer": "adamw",
    "learning_rate": 0.003,
    "policy": "cosine",
    "decay": 0.01,
    "batch": 32,
    "normalize": "dataset",
}
LEAST_STEPS, EPOCHS = 200, 20  # of the default network


SHARED_DOC = """
    X holds images, (N, height, width) or (N, height, width, channels), or flat rows. Unsigned
    integers are scaled to 0..1. The last layer is resized to y's classes or columns.

    Parameters
    ----------
    model : what `nnet.load` or `nnet.build` takes. By default a small network:
        convolutional for images, and dense for rows.
    weights : what `nnet.load` takes, to fine-tune.
    image_shape : (height, width, channels) of an image that X holds as a flat row. By default
        that of the cfg, if the numbers agree.
    epochs, batch, learning_rate, freeze : the cfg's keys; None leaves the model's own.
    settings : further keys. With `patience`, a share of X is held out to stop by.
    random_state, threads, device : `nnet.load`'s seed, threads and device.

    Attributes
    ----------
    network_ : the trained Network.
    loss_curve_ : each step's loss.
    """


class NetEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    _task_keys: ClassVar[Mapping[str, object]] = {}

    def __init__(
        self,
        model: str | PathLike[str] | Layers | None = None,
        *,
        weights: str | PathLike[str] | None = None,
        image_shape: Shape | None = None,
        epochs: float | None = None,
        batch: int | None = None,
        learning_rate: float | None = None,
        freeze: int | str | None = None,
        settings: Mapping[str, object] | None = None,
        random_state: Any = 0,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.model, self.weights, self.image_shape = model, weights, image_shape
        self.epochs, self.batch, self.learning_rate = epochs, batch, learning_rate
        self.freeze, self.settings, self.random_state = freeze, settings, random_state
        self.threads, self.device = threads, device

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        with undone_on_error([self]):  # or an earlier network would get the new labels
            self._fit(X, y)
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        raise NotImplementedError

    def _train(self, x: Array, targets: Array, outputs: int | list[str]) -> None:
        network, losses = self._network(x), list[float]()
        network.fit_classes(outputs)
        self._shape = self._shape_of(x, network)
        with tempfile.TemporaryDirectory() as out:
            data = self._images(x), targets
            train(network, data, out, callbacks=[lambda progress: losses.append(progress.loss)])
        self.network_, self.loss_curve_ = network, losses

    def _outputs(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        images = self._images(validate_data(self, X, reset=False, allow_nd=True))
        network, model = self.network_, learner_of(self.network_).model
        size = model.predicted_at_once
        parts = (images[start : start + size] for start in range(0, len(images), size))
        is_flat = len(network.input_shape) == 1
        scores = [
            network.predict(part if is_flat else model.as_inputs(list(part))[0]) for part in parts
        ]
        return np.concatenate(scores, dtype=np.float64).reshape(len(images), -1)

    def _network(self, x: Array) -> Network:
        own = {key: getattr(self, key) for key in ("epochs", "batch", "learning_rate", "freeze")}
        keys = {key: value for key, value in own.items() if value is not None}
        keys.update({**self._task_keys, **(self.settings or {})})
        keys = keys if keys.get("patience") else {"valid_fraction": 0} | keys
        seed = self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        if isinstance(self.model, str | PathLike):
            arguments = self.model, self.weights, keys, seed, self.threads, self.device
            return Network(Request(*arguments, fit_classes=True).load())
        if self.weights is not None:
            raise Error("weights need their cfg as the model")
        keys = DEFAULTS | keys
        if not keys.keys() & {"epochs", "max_batches"}:
            keys["max_batches"] = max(LEAST_STEPS, math.ceil(EPOCHS * len(x) / keys["batch"]))
        shape = self._shape_of(x, None)
        model = _small_network(shape) if self.model is None else self.model
        backend = backend_for(self.device, self.threads)
        return Network(assemble(model, shape, backend, seed, keys, copies=True))

    def _shape_of(self, x: Array, network: Network | None) -> Shape:
        default = network.input_shape if network and x.ndim == 2 else x.shape[1:]
        shape = tuple(self.image_shape or default)
        if math.prod(shape) != x[0].size or len(shape) > 3:
            raise ValueError(
                f"X's items of shape {x.shape[1:]} are no images of shape {shape}; set image_shape"
            )
        return (*shape, 1) if len(shape) == 2 else shape

    def _images(self, x: Array) -> Array:
        if x[0].size != math.prod(self._shape):
            raise ValueError(f"X's items have shape {x.shape[1:]}, but fit saw {self._shape}")
        pixels = x if x.dtype.kind == "u" else x.astype(np.float32, copy=False)
        return pixels.reshape(-1, *self._shape)


class NetClassifier(ClassifierMixin, NetEstimator):
    __doc__ = f"""Trains a classifier on arrays, following scikit-learn's conventions.
    {SHARED_DOC}classes_ : the labels, in the order of `predict_proba`'s columns.
    """

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        x, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._train(x, labels, list(map(str, self.classes_)))

    def _gives_probabilities(self) -> bool:
        if not hasattr(self, "network_"):
            return True
        return isinstance(learner_of(self.network_).model.graph.nodes[-1].layer, layers.Softmax)

    @available_if(_gives_probabilities)
    def predict_proba(self, X: ArrayLike) -> Array:
        """Each class's probability. It exists only for a network that ends in a softmax."""
        return self._outputs(X)

    def predict(self, X: ArrayLike) -> Array:
        best = self._outputs(X).argmax(1)
        return self.classes_[best]


class NetRegressor(RegressorMixin, NetEstimator):
    __doc__ = f"""Learns measurements in any unit from arrays, following scikit-learn's conventions.
    {SHARED_DOC}"""

    _task_keys: ClassVar = {"task": "regress"}

    def _fit(self, X: ArrayLike, y: ArrayLike) -> None:
        x, targets = validate_data(self, X, y, allow_nd=True, multi_output=True, y_numeric=True)
        self._target_shape, rows = targets.shape[1:], targets.reshape(len(x), -1).astype(float)
        self._train(x, rows, rows.shape[1])

    def predict(self, X: ArrayLike) -> Array:
        return self._outputs(X).reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _small_network(shape: Shape) -> list[layers.Layer]:
    """The default network. Its last layer is fitted to the classes afterwards."""
    stack: list[layers.Layer] = []
    side, filters = min(shape[:2]) if len(shape) == 3 else 0, 16
    while side >= 4:
        stack += [layers.Conv(filters, 3, padding=1, bias=False), layers.BatchNorm()]
        stack += [layers.Activation("relu"), layers.MaxPool(2)]
        side, filters = side // 2, min(2 * filters, 128)
    return [
        *stack,
        layers.Connected(128),
        layers.Activation("relu"),
        layers.Connected(2),
        layers.Softmax(),
    ]
