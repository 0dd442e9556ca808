"""Running a localiser over a dataset, and counting its maps against the true masks."""

from collections.abc import Iterator, Sequence

from mfcn_jax.datasets.identity import pixel_digest
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.errors import InputError, NotApplicable
from mfcn_jax.evaluation.perturbations import Perturbation, perturbed
from mfcn_jax.evaluation.results import Counts
from mfcn_jax.evaluation.scores import count_levels
from mfcn_jax.evaluation.verdict import Verdict
from mfcn_jax.localizers.found import Found
from mfcn_jax.localizers.interface import Predictor, Source
from mfcn_jax.localizers.pipeline import check_each


def count_each(
    predictor: Predictor,
    rule: Verdict,
    samples: Sequence[Sample],
    perturbations: Sequence[Perturbation] = (),
    digests: bool = False,
) -> Iterator[tuple[Sample, Counts | InputError]]:
    """Each sample in turn, with its counts or with why it has none.

    Args:
        digests: whether to take each photo's `pixel_digest`, before any perturbation.
    """

    def read(sample: Sample) -> tuple[Source, str | None]:
        source = Source(sample.read_photo, sample.image)
        digest = pixel_digest(source.photo.pixels) if digests else None
        return Source(lambda: perturbed(source.photo, perturbations), sample.image), digest

    def count(sample: Sample, digest: str | None, found: Found) -> Counts:
        mask = sample.read_mask(found.layout.size) if sample.mask else None
        levels = count_levels(found.levels, mask)
        scores = found.raw_score, found.score
        return Counts(levels, *scores, found.binary, found.has_own_score, found.frames, digest)

    for sample, result in check_each(predictor, rule, samples, read, count, Sample.pixel_count):
        yield (
            sample,
            NotApplicable(f"not checked: {result}")
            if isinstance(result, NotApplicable)
            else result,
        )
