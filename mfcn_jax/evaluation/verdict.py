"""The verdict on a whole photo: calibrating its score, and the threshold that flags it."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

FLAGGED, CLEAR = "possible splice", "nothing found"
_FALSE_ALARMS = 0.05
FEWEST = 5  # Of each class, to fit anything.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The rule that turns a raw score into a calibrated one, and flags it from `threshold` up.

    The raw score is the localiser's own, or else its map's `peak`.

    Attributes:
        slope, intercept: of Platt's scaling on the raw score's log-odds.
        threshold: on the score.
        false_alarms, detections: the shares of authentic and of tampered validation images that
            were flagged, or None for a rule that was not fitted.
        authentic, tampered: how many such images there were.
    """

    slope: float = 1.0
    intercept: float = 0.0
    threshold: float = 0.5
    false_alarms: float | None = None
    detections: float | None = None
    authentic: int = 0
    tampered: int = 0

    @property
    def rescales(self) -> bool:
        """Whether it has a scaling of its own, and not only a threshold."""
        return (self.slope, self.intercept) != (1, 0)

    def score(self, raw: Float[np.ndarray, " *n"]) -> Float[np.ndarray, " *n"]:
        """The chance of a splice, were spliced and authentic images equally common."""
        return 0.5 + 0.5 * np.tanh((self.slope * _log_odds(raw) + self.intercept) / 2)

    @classmethod
    def fit(cls, raw: Float[np.ndarray, " n"], tampered: Bool[np.ndarray, " n"]) -> "Verdict":
        """The rule that flags at most 5% of these authentic images."""
        from sklearn.linear_model import LogisticRegression

        if min(tampered.sum(), (~tampered).sum()) < FEWEST:
            return cls()
        fit = LogisticRegression(class_weight="balanced").fit(_log_odds(raw)[:, None], tampered)
        slope = fit.coef_.item()
        # A model no better than chance must not have its order reversed.
        rule = cls(slope, fit.intercept_.item()) if slope > 0 else cls()
        scores = rule.score(raw)
        authentic = np.sort(scores[~tampered])[::-1]
        threshold = max(0.5, float(authentic[int(_FALSE_ALARMS * len(authentic))]) + 1e-9)
        flagged = scores >= threshold
        return dataclasses.replace(
            rule,
            threshold=threshold,
            false_alarms=float(flagged[~tampered].mean()),
            detections=float(flagged[tampered].mean()),
            authentic=len(authentic),
            tampered=int(tampered.sum()),
        )


def _log_odds(raw: Float[np.ndarray, " *n"]) -> Float[np.ndarray, " *n"]:
    # Half a level at either end keeps 0 and 1 finite.
    return np.log((255 * raw + 0.5) / (255.5 - 255 * raw))
