"""From a map to a word on the whole image."""

import dataclasses

import numpy as np

FLAGGED, CLEAR = "possible splice", "nothing found"
_FALSE_ALARMS = 0.05
_FEWEST = 5  # Of each class, to fit anything.


@dataclasses.dataclass(frozen=True)
class Verdict:
    """The rule that turns a map's `peak` into a score, and flags the image from `threshold` up.

    Attributes:
        slope, intercept: of Platt's scaling on the peak's log-odds. The defaults keep the peak.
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

    def score(self, peaks: np.ndarray) -> np.ndarray:
        """The chance of a splice, were spliced and authentic images equally common."""
        return 0.5 + 0.5 * np.tanh((self.slope * _log_odds(peaks) + self.intercept) / 2)

    @classmethod
    def fit(cls, peaks: np.ndarray, tampered: np.ndarray) -> "Verdict":
        """The rule that flags at most 5% of these authentic images."""
        from sklearn.linear_model import LogisticRegression

        if min(tampered.sum(), (~tampered).sum()) < _FEWEST:
            return cls()
        fit = LogisticRegression(class_weight="balanced").fit(_log_odds(peaks)[:, None], tampered)
        slope = fit.coef_.item()
        # A model no better than chance must not have its order reversed.
        rule = cls(slope, fit.intercept_.item()) if slope > 0 else cls()
        scores = rule.score(peaks)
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


def _log_odds(peaks: np.ndarray) -> np.ndarray:
    # Half a level at either end keeps 0 and 1 finite.
    return np.log((255 * peaks + 0.5) / (255.5 - 255 * peaks))
