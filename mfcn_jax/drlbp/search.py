"""A cross-validated grid search for an RBF SVM, from one matrix of distances."""

import itertools
from collections.abc import Sequence

import numpy as np
import sklearn
from sklearn.svm import SVC

from mfcn_jax.parallel import attempt_each

Folds = Sequence[tuple[np.ndarray, np.ndarray]]


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(len(a), len(b)), in the dtype of the rows."""
    distances = a @ b.T
    distances *= -2
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)


def fit_on_kernel(kernel: np.ndarray, labels: np.ndarray, C: float) -> SVC:
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return SVC(C=C, kernel="precomputed").fit(kernel, labels)


def grid_search(
    features: np.ndarray,
    labels: np.ndarray,
    folds: Folds,
    Cs: Sequence[float],
    gammas: Sequence[float],
    threads: int | None = None,
) -> tuple[float, float, np.ndarray]:
    """The C and gamma with the best mean accuracy, and their out-of-fold decision values.

    `Cs` ascend. As in `GridSearchCV`, a tie goes to the first C, then to the first gamma.
    """
    distances = squared_distances(features, features)
    decisions = np.empty((len(Cs), len(gammas), len(labels)))

    def search_fold(job: tuple[int, tuple[np.ndarray, np.ndarray]]) -> None:
        j, (train, test) = job
        columns = np.exp(distances.take(train, 1) * np.float32(-gammas[j]))
        kernel, held_out = columns[train].astype(float), columns[test]
        weights = None
        for i, C in enumerate(Cs):
            # Once no weight is at its bound, a larger C has the same solution.
            if weights is None or abs(weights).max() >= Cs[i - 1]:
                svm, weights = fit_on_kernel(kernel, labels[train], C), np.zeros(len(train))
                weights[svm.support_] = svm.dual_coef_[0]
            decisions[i, j, test] = np.einsum("ij,j", held_out, weights) + svm.intercept_[0]

    for _ in attempt_each(search_fold, itertools.product(range(len(gammas)), folds), threads):
        pass
    correct = (decisions > 0) == labels
    accuracy = np.mean([correct[..., test].mean(-1) for _, test in folds], 0)
    i, j = np.unravel_index(accuracy.argmax(), accuracy.shape)
    return Cs[i], gammas[j], decisions[i, j]
