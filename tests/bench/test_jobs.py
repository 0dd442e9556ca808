"""The jobs do all the work that they count, and name the queues that must be drained."""

import numpy as np

from mfcn_jax import MFCN, Localizer, Recipe, open_dataset
from mfcn_jax.bench import jobs
from mfcn_jax.training.step import Trainer


def test_jobs_from_files_name_their_queues(splices):
    recipe, network = Recipe.load("tiny", ["optimizer=sgd"]), MFCN("tiny", seed=None)
    stream = jobs.crop_stream(recipe, open_dataset(splices))
    with (
        jobs.loader_job(stream, 8, workers=0) as loader,
        jobs.pipeline_job(Trainer(recipe, network), network, stream) as pipeline,
    ):
        for job in loader, pipeline:
            assert job.ahead == job.source.ahead > 0 and job.images == 8
        np.testing.assert_array_equal(next(pipeline.source).image, loader.call().image)


def test_every_call_of_locate_checks_every_photo_again(splices, tmp_path):
    checked = []

    def red(image):
        checked.append(image.shape)
        return image[..., 0]

    files = [str(splices / f"images/s{index}.png") for index in range(3)]
    job = jobs.locate_job(Localizer(red), files, tmp_path)
    job.call(), job.call()
    assert len(checked) == 2 * job.images == 6 and not any(tmp_path.iterdir())
