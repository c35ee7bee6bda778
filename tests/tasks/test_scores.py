"""The metrics against scikit-learn's, and what their intervals cover."""

import numpy as np
import pytest

from nnet.data import Batch
from nnet.layers import Softmax
from nnet.tasks.classify import ClassScores
from nnet.tasks.multilabel import LabelScores
from nnet.tasks.regress import MeasurementScores
from nnet.tasks.segment.scores import MaskScores, overlaps

sk = pytest.importorskip("sklearn.metrics")
RNG = np.random.default_rng(0)


def gathered(make, **columns):
    """In two shuffled halves, as two ranks would."""
    count = len(next(iter(columns.values())))
    columns["loss"] = np.ones(count)
    halves = [
        make(lambda _, batch: {k: v[batch.indices] for k, v in columns.items()}) for _ in range(2)
    ]
    for scores, indices in zip(halves, np.array_split(RNG.permutation(count), 2), strict=True):
        scores.add(None, Batch(None, None, indices))
    halves[0].merge(halves[1])
    return halves[0]


def test_labels_with_ties_weights_and_an_absent_class():
    truths = RNG.random((60, 4)) < [0.5, 0.2, 0.1, 0]
    chances = (RNG.random((60, 4)) * 0.7 + 0.3 * truths).round(1)
    scores = gathered(lambda judge: LabelScores(judge, 0.5), chances=chances, truths=truths)
    for times in (np.ones(60), RNG.integers(0, 3, 60).astype(float)):
        assert scores.weighted(times) == pytest.approx(
            {
                "map": sk.average_precision_score(
                    truths[:, :3], chances[:, :3], sample_weight=times
                ),
                "macro_f1": sk.f1_score(
                    truths[:, :3], chances[:, :3] >= 0.5, average="macro", sample_weight=times
                ),
                "micro_f1": sk.f1_score(
                    truths, chances >= 0.5, average="micro", sample_weight=times
                ),
            }
        )
    metrics = scores.metrics(list("abcd"))
    assert metrics["absent"] == ["d"] and metrics["per_class"][3]["ap"] is None
    assert metrics["per_class"][0]["precision"] == pytest.approx(
        sk.precision_score(truths[:, 0], chances[:, 0] >= 0.5)
    )


def test_measurements_with_empty_cells():
    truths = RNG.normal((5, 1e6), (1, 30), (50, 2))
    values, truths[:7, 1] = truths + RNG.normal(0, 1, (50, 2)), np.nan
    metrics = gathered(MeasurementScores, values=values, truths=truths).metrics(None)
    assert metrics["empty_cells"] == 7
    for key, theirs in (
        ("mae", sk.mean_absolute_error),
        ("rmse", sk.root_mean_squared_error),
        ("r2", sk.r2_score),
    ):
        each = theirs(truths[:, 0], values[:, 0]), theirs(truths[7:, 1], values[7:, 1])
        assert metrics[key] == pytest.approx(np.mean(each))


def test_masks_with_ignored_pixels():
    truths = RNG.choice(np.uint8([0, 1, 3, 255]), (6, 9, 7))
    found = np.where(RNG.random(truths.shape) < 0.6, truths % 255, np.uint8(1))
    counts = np.array([overlaps(*pair, 4) for pair in zip(truths, found, strict=True)])
    metrics, pair = (
        gathered(MaskScores, overlaps=counts, previews=found).metrics(None),
        (truths[truths < 255], found[truths < 255]),
    )
    assert metrics["miou"] == pytest.approx(sk.jaccard_score(*pair, average="macro"))
    assert metrics["dice"] == pytest.approx(sk.f1_score(*pair, average="macro"))
    assert metrics["pixel_accuracy"] == pytest.approx(sk.accuracy_score(*pair))


def test_an_interval_has_the_width_of_theory_and_groups_widen_it():
    errors = np.repeat(RNG.normal(10, 1, 100), 4)[:, None]
    scores = gathered(MeasurementScores, values=errors, truths=np.zeros_like(errors))
    for groups, units in ((None, 400), ([str(n // 4) for n in range(400)], 100)):
        low, high = scores.intervals(groups)["mae"]
        assert low < errors.mean() < high and high - low == pytest.approx(
            2 * 1.96 * errors.std() / units**0.5, rel=0.15
        )
    assert np.isnan(scores.intervals(["one"] * 400)["mae"]).all()


def test_a_perfect_top_1_on_few_images_is_not_sure():
    from scipy.stats import binomtest

    scores = ClassScores(2, Softmax())
    scores.add(
        np.eye(2, dtype=np.float32)[[0, 1] * 5], Batch(None, np.array([0, 1] * 5), np.arange(10))
    )
    assert scores.intervals(None)["top1"] == pytest.approx(
        binomtest(10, 10).proportion_ci(method="wilson")
    )
