"""`SpliceClassifier`: from features to spliced or authentic."""

import numpy as np
from jaxtyping import Float, Int, Shaped
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.svm import SVC
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mfcn_jax.drlbp.descriptor import BLOCK_FEATURES, NO_COLOUR
from mfcn_jax.drlbp.search import fit_on_kernel, grid_search, squared_distances
from mfcn_jax.errors import InputError, NotApplicable, unknown

SCALINGS = ("root", "minmax", "none")
C_GRID = (0.5, 2.0, 8.0, 32.0, 128.0)
GAMMA_GRID = (2.0**-11, 2.0**-9, 2.0**-7, 2.0**-5)
_INNER_FOLDS = 3
_MOST_SEARCHED = 4000  # Past this, the search and the calibration run on a sample.
_MOST_PRECOMPUTED = 16_000  # A kernel of 2 GB. Past this, libsvm computes rows as it needs them.
_CHUNK = 1024


class SpliceClassifier(ClassifierMixin, BaseEstimator):
    """Feature scaling and an RBF SVM, with calibrated probabilities.

    Args:
        C, gamma: the paper's by default.
        scaling: "minmax" maps each feature's training range to 0..1. "root" takes square roots
            first, which suits histograms. "none" leaves the features alone.
        search: choose C and gamma by cross-validation within the training data.
        random_state: of those inner folds.
    """

    def __init__(
        self,
        C: float = 2.0**5,
        gamma: float = 2.0**-5,
        scaling: str = "root",
        search: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.scaling = scaling
        self.search = search
        self.random_state = random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> "SpliceClassifier":
        """`groups`, such as host photos, are kept whole in the inner folds."""
        if self.scaling not in SCALINGS:
            raise unknown("scaling", str(self.scaling), SCALINGS)
        if not (self.C > 0 and self.gamma > 0):
            raise InputError(f"C and gamma are above 0, not {self.C} and {self.gamma}")
        rows, y = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise InputError(
                f"Only binary classification is supported, not {len(self.classes_)} classes"
            )
        values = self._root(rows)
        spread = np.ptp(values, axis=0)
        # Centring moves no distance, and keeps float32 distances accurate.
        self.centre_ = values.mean(0)
        self.scale_ = np.where((spread > 0) & (self.scaling != "none"), spread, np.float32(1))
        rows = self._scaled(rows)
        self._tune(rows, labels, groups)
        if len(rows) <= _MOST_PRECOMPUTED:
            svm = fit_on_kernel(self._kernel(rows, rows), labels, self.C_)
        else:
            svm = SVC(C=self.C_, gamma=self.gamma_, cache_size=1500).fit(rows, labels)
        self.support_vectors_ = rows[svm.support_]
        self.dual_coef_, self.intercept_ = svm.dual_coef_[0], float(svm.intercept_[0])
        return self

    def decision_function(self, X: ArrayLike) -> Float[np.ndarray, " images"]:
        """The SVM's margin, positive for the second of `classes_`.

        The features of a grey photo, which are all zero, raise `NotApplicable`.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float32, reset=False)
        if rows.shape[1] % BLOCK_FEATURES == 0 and not (coloured := rows.any(1)).all():
            raise NotApplicable(f"image {coloured.argmin()} cannot be checked: {NO_COLOUR}")
        chunks = (self._scaled(rows[i : i + _CHUNK]) for i in range(0, len(rows), _CHUNK))
        margins = [self._kernel(chunk, self.support_vectors_) @ self.dual_coef_ for chunk in chunks]
        return np.concatenate(margins) + self.intercept_

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " images"]:
        spliced = self.decision_function(X) > 0
        return self.classes_[spliced.astype(int)]

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "images 2"]:
        return expit(np.outer(self.decision_function(X), [-self.slope_, self.slope_]))

    def _root(self, X: np.ndarray) -> np.ndarray:
        return np.copysign(np.sqrt(abs(X)), X) if self.scaling == "root" else X

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        return (self._root(X) - self.centre_) / self.scale_

    def _kernel(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        kernel = np.empty((len(a), len(b)))
        for i in range(0, len(a), _CHUNK):
            kernel[i : i + _CHUNK] = np.exp(squared_distances(a[i : i + _CHUNK], b) * -self.gamma_)
        return kernel

    def _tune(self, X: np.ndarray, labels: np.ndarray, groups: ArrayLike | None) -> None:
        """Set `C_`, `gamma_`, and Platt's `slope_` from out-of-fold margins."""
        self.C_, self.gamma_, self.slope_ = float(self.C), float(self.gamma), 1.0
        if len(X) > _MOST_SEARCHED:
            kept = np.random.default_rng(self.random_state).permutation(len(X))[:_MOST_SEARCHED]
            X, labels, groups = (
                X[kept],
                labels[kept],
                groups if groups is None else np.asarray(groups)[kept],
            )
        folds = stratified_folds(labels, groups, _INNER_FOLDS, self.random_state)
        if folds is None:
            return
        grid = (C_GRID, GAMMA_GRID) if self.search else ([self.C_], [self.gamma_])
        self.C_, self.gamma_, margins = grid_search(X, labels, folds, *grid)
        # Without an intercept, the probability always agrees with `predict`.
        agreeing, doubt = np.where(labels, margins, -margins), 1 / (len(labels) / 2 + 2)

        def loss(slope: float) -> float:
            return -(
                (1 - doubt) * log_expit(slope * agreeing) + doubt * log_expit(-slope * agreeing)
            ).sum()

        self.slope_ = float(minimize_scalar(loss, bounds=(1e-3, 100)).x)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def stratified_folds(
    labels: Int[np.ndarray, " images"], groups: ArrayLike | None, count: int, seed: int | None
) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Shuffled (train, test) indices, or None if a class has under `count` images or groups."""
    units = np.arange(len(labels)) if groups is None else np.asarray(groups)
    if min(len(set(units[labels == label])) for label in (0, 1)) < count:
        return None
    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    return list(splitter(count, shuffle=True, random_state=seed).split(labels, labels, groups))
