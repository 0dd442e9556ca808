"""Scoring a network on validation data, and fitting its thresholds there."""

import dataclasses
import math

import jax
import numpy as np

from mfcn_jax.datasets.samples import Sample
from mfcn_jax.errors import InputError
from mfcn_jax.evaluation import scores
from mfcn_jax.evaluation.results import Evaluation
from mfcn_jax.evaluation.verdict import FEWEST, Verdict
from mfcn_jax.inference.enhancement import ENHANCED, SURFACE
from mfcn_jax.inference.localizer import Localizer
from mfcn_jax.models.file import Model
from mfcn_jax.terminal import notice
from mfcn_jax.training.processes import is_leader, sum_over_processes
from mfcn_jax.training.window import Row

_EDGE_THRESHOLDS = (0.01, 0.03, 0.1, 0.25, 0.5)


@dataclasses.dataclass
class Validation:
    """A run's validation images. One that can no longer be read is left out, unless `strict`."""

    samples: list[Sample]
    strict: bool = False

    def row(self, model: Model, step: int) -> Row:
        """The scores for `metrics.jsonl`."""
        result = self._evaluate(Localizer(model), self.samples)
        pixel, floor = result.pixel, result.floor["f1"]
        if pixel["f1"] is not None and is_leader():
            notice(
                f"Step {step}: validation f1 {pixel['f1']:.3f}, "
                f"f1_best {pixel['f1_best']:.3f}, floor {floor:.3f}"
            )
        row = pixel | {"floor_f1": floor, "image_auc": result.image["auc"]}
        return {f"validation/{name}": value for name, value in row.items()}

    def calibrate(self, model: Model) -> Model:
        """The model with the thresholds of the best mean F1, and a verdict for each method."""
        tampered = [sample for sample in self.samples if sample.tampered]
        if len(tampered) < FEWEST:
            return model
        localizer = Localizer(model)
        counts = self._evaluate(localizer, tampered).counts
        if len(counts) < FEWEST:
            return model
        curve = scores.f1_curve(counts).mean(0)
        # The curve is flat near its top. The middle of that plateau is steadier than its peak.
        levels = np.flatnonzero(curve[1:] >= 0.99 * curve[1:].max()) + 0.5
        odds = np.log(levels[[0, -1]] / (255 - levels[[0, -1]])).mean()
        localizer = localizer.changed(SURFACE, threshold=1 / (1 + math.exp(-odds)))
        if ENHANCED in localizer.methods:
            few = tampered[:: math.ceil(len(tampered) / 60)]  # Filling holes is slow.
            trials = [localizer.changed(ENHANCED, edge_threshold=t) for t in _EDGE_THRESHOLDS]
            localizer = max(trials, key=lambda trial: self._evaluate(trial, few).pixel["f1"] or 0)
        verdicts = {}
        untouched = len(self.samples) - counts[:, 1].any(1).sum()  # An empty mask says so too.
        for method in localizer.methods if untouched else ():
            result = self._evaluate(localizer.changed(method), self.samples)
            verdicts[method] = Verdict.fit(result.raw, result.counts[:, 1].sum(1) > 0)
        return localizer.changed(SURFACE, verdicts=verdicts).model

    def _evaluate(self, localizer: Localizer, samples: list[Sample]) -> Evaluation:
        """Each process scores its share of the samples, and all get the whole result."""
        counts, raw = np.zeros((len(samples), 2, 256), np.int32), np.zeros(len(samples))
        own = range(jax.process_index(), len(samples), jax.process_count())
        for index, (_, found) in zip(own, localizer.count([samples[i] for i in own]), strict=True):
            if not isinstance(found, InputError):
                counts[index], raw[index] = found.levels, found.raw_score
            elif self.strict:
                raise found
            else:
                notice(f"Left out of validation from now on: {samples[index].image}: {found}")
        counts, raw = sum_over_processes(counts), sum_over_processes(raw)
        read = counts.sum((1, 2)) > 0
        lost = {sample.image for sample, good in zip(samples, read, strict=True) if not good}
        self.samples = [sample for sample in self.samples if sample.image not in lost]
        kept = [sample for sample in samples if sample.image not in lost]
        return Evaluation(kept, counts[read], [], localizer.verdict, raw_scores=raw[read])
