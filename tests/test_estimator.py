"""NetClassifier and NetRegressor among scikit-learn's tools."""

import pickle

import numpy as np
import pytest

import nnet
from nnet import layers
from tests.helpers import digest, stripes
from tests.models.families.cases import write_published
from tests.tasks.spots import arrays

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_methods_subset_invariance, parametrize_with_checks

IMAGES, NUMBERS = stripes(60, 0)
LABELS = np.array(["rows", "columns", "plain"])[NUMBERS]


@parametrize_with_checks(
    [kind(settings={"max_batches": 60}) for kind in (nnet.NetClassifier, nnet.NetRegressor)]
)
def test_scikit_learns_own_checks(estimator, check):
    if check.func is check_methods_subset_invariance and isinstance(estimator, nnet.NetRegressor):
        # It asks for 1e-7, which is below float32's rounding of a value near 1.
        x = np.random.default_rng(0).uniform(0, 3, (20, 3))
        estimator = clone(estimator).fit(x, x[:, 0])
        alone = [estimator.predict(row[None])[0] for row in x]
        assert alone == pytest.approx(estimator.predict(x), abs=1e-5)
        return
    check(estimator)


def test_a_search_over_a_pipeline():
    x, y = load_digits(return_X_y=True)
    pipeline = make_pipeline(MinMaxScaler(), nnet.NetClassifier(image_shape=(8, 8, 1), epochs=4))
    rates = {"netclassifier__learning_rate": [1e-6, 3e-3]}
    search = GridSearchCV(pipeline, rates, cv=2).fit(x, y)
    assert search.best_params_ == {"netclassifier__learning_rate": 3e-3}
    assert search.best_score_ > 0.85


@pytest.mark.parametrize("shape", [(12, 12), (12, 12, 1), (144,)])
def test_a_cfg_takes_images_or_rows_and_any_labels(make_cfg, tmp_path, shape):
    x, cfg = IMAGES.reshape(-1, *shape), make_cfg()
    before = set(tmp_path.iterdir())
    model = nnet.NetClassifier(cfg).fit(x[NUMBERS > 0], LABELS[NUMBERS > 0])
    assert model.classes_.tolist() == model.network_.names == ["columns", "plain"]
    assert pickle.loads(pickle.dumps(model)).score(x[NUMBERS > 0], LABELS[NUMBERS > 0]) == 1
    assert set(tmp_path.iterdir()) == before and len(model.loss_curve_) == 24


def test_fitting_leaves_the_given_layers_alone_and_repeats():
    stack = [layers.Conv(4, 3), layers.Connected(9), layers.Softmax()]
    model = nnet.NetClassifier(stack, epochs=2)
    first = digest(model.fit(IMAGES, LABELS).network_)
    assert digest(model.fit(IMAGES, LABELS).network_) == first and not stack[0].parameters
    assert digest(model.set_params(random_state=1).fit(IMAGES, LABELS).network_) != first


def test_a_function_leaves_the_layers_that_it_names_alone():
    dense = layers.Connected(3)
    model = nnet.NetClassifier(lambda x: layers.Softmax()(dense(x)), epochs=1).fit(IMAGES, LABELS)
    assert not dense.parameters and model.predict_proba(IMAGES).sum(1) == pytest.approx(1)


def test_scores_that_are_no_probabilities_are_not_offered_as_such():
    model = nnet.NetClassifier([layers.Connected(3), layers.Cost()]).fit(IMAGES, LABELS)
    assert not hasattr(model, "predict_proba") and model.score(IMAGES, LABELS) > 0.9


@pytest.mark.parametrize("family", ["resnet", "hf-dinov2"])
def test_a_published_backbone(family):
    images, masks = arrays(60, 32, 32)
    options = {"freeze": "backbone", "settings": {"height": 32}}
    model, labels = write_published(family), np.where((masks == 1).any((1, 2)), "green", "plain")
    classifier = nnet.NetClassifier(model, **options).fit(images, labels)
    assert classifier.score(images, labels) > 0.9 and classifier.network_.names == [
        "green",
        "plain",
    ]
    areas = 5000 + np.stack([(masks == n).sum((1, 2)) for n in (1, 2)], 1)
    assert nnet.NetRegressor(model, **options).fit(images, areas).score(images, areas) > 0.6
