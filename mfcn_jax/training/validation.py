"""Scoring a network on validation data, and fitting its thresholds there."""

import math

import jax
import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation import scores
from mfcn_jax.evaluation.counting import count_predictions
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.inference.localizer import ENHANCED, SURFACE, Localizer
from mfcn_jax.models.file import Model
from mfcn_jax.training.processes import sum_over_hosts

_EDGE_THRESHOLDS = (0.01, 0.03, 0.1, 0.25, 0.5)
_FEWEST = 5  # Tampered images, below which a fitted threshold would be noise.


def validate(localizer: Localizer, samples: list[Sample]) -> Evaluation:
    """Each host scores its share of the samples, and all get the whole result."""
    counts = np.zeros((len(samples), 2, 256), np.int32)
    own = range(jax.process_index(), len(samples), jax.process_count())
    counted = count_predictions([samples[i] for i in own], localizer.predict)
    found = {sample.image: result for sample, result in counted}
    for index in own:
        if isinstance(result := found[samples[index].image], InputError):
            raise result
        counts[index] = result
    return Evaluation(samples, sum_over_hosts(counts), [], localizer.verdict)


def calibrate(model: Model, samples: list[Sample]) -> Model:
    """The model with the thresholds that give the best mean F1, and a verdict for each method."""
    tampered = [sample for sample in samples if sample.tampered]
    if len(tampered) < _FEWEST:
        return model
    localizer = Localizer(model)
    counts = validate(localizer, tampered).counts
    curve = scores.f1_curve(counts).mean(0)
    # The curve is flat near its top. The middle of that plateau is steadier than its peak.
    levels = np.flatnonzero(curve[1:] >= 0.99 * curve[1:].max()) + 0.5
    odds = np.log(levels[[0, -1]] / (255 - levels[[0, -1]])).mean()
    localizer = localizer.changed(SURFACE, threshold=1 / (1 + math.exp(-odds)))
    if ENHANCED in localizer.methods:
        few = tampered[:: math.ceil(len(tampered) / 60)]  # Filling holes is slow.
        trials = [localizer.changed(ENHANCED, edge_threshold=t) for t in _EDGE_THRESHOLDS]
        localizer = max(trials, key=lambda trial: validate(trial, few).pixel["f1"] or 0)
    verdicts = {}
    untouched = len(samples) - counts[:, 1].any(1).sum()  # An empty mask says so too.
    for method in localizer.methods if untouched else ():
        result = validate(localizer.changed(method), samples)
        verdicts[method] = Verdict.fit(scores.peak(result.counts), result.counts[:, 1].sum(1) > 0)
    return localizer.changed(SURFACE, verdicts=verdicts).model
