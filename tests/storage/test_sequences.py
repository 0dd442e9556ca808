"""Random sequences of commands at the same few folders, with a user at work there too.

The oracle is the test's own: it notes which job made each file, by watching the folders.
"""

import contextlib
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mfcn_jax import InputError, Localizer, Recipe, evaluate, open_dataset, train
from mfcn_jax.augmentation.settings import Forge, Perturb
from mfcn_jax.datasets.host_masks import write_host_masks
from mfcn_jax.datasets.opening import open_photos
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier
from mfcn_jax.loader import forged
from mfcn_jax.localizers.interface import Predictor
from mfcn_jax.storage import paths
from mfcn_jax.workflows import drlbp
from mfcn_jax.workflows.compare import compare
from mfcn_jax.workflows.locate import locate

FOLDERS = ["x", "y", "x/masks", "a"]  # The last is a dataset.
NAMES = ["masks/0.png", "maps/1.png", "maps/9.png", "results.json", "report.html", "manifest.csv"]
SHORT_RUN = ["steps=1", "batch_size=2", "crop=32", "class_weights=none", "validation_share=0"]


class Channel(Predictor):
    """A map that is one channel of the photo, so that a stale one is easy to tell."""

    thread_safe = repeatable = True

    def __init__(self, channel):
        self.name, self.channel = f"channel {channel}", channel

    def predict(self, photo):
        return photo.pixels[..., self.channel]


class Interrupted(BaseException):
    pass


@contextlib.contextmanager
def interrupted_after(writes, killed):
    """As Ctrl-C at some write, or as SIGKILL, after which nothing more reaches the disk."""
    count = iter(range(10**9))

    def failing(function):
        def call(path, *arguments, **options):
            if not str(path).endswith("lock"):  # This process lives on, so it must let go.
                number = next(count)
                if number == writes or (killed and number > writes):
                    raise Interrupted
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in "write_bytes", "append_bytes", "remove":
            patch.setattr(paths, name, failing(getattr(paths, name)))
        yield


def snapshot():
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {file: file.read_bytes() for file in files if ".mfcn" not in str(file)}


class World:
    def __init__(self, seed, training):
        self.training = training
        self.random, self.pixels = random.Random(seed), np.random.default_rng(seed)
        self.owners, self.log, self.outcomes = {}, [], []
        self.history = []
        for data in "ab":
            for index in range(3):
                self.retake(data, index)
            rows = [f"images/{i}.png,masks/{i}.png,{i}\nhosts/{i}.png,,{i}\n" for i in range(3)]
            self.put(f"{data}/manifest.csv", f"image,mask,group\n{''.join(rows)}".encode())

    def put(self, name, content):
        with contextlib.suppress(OSError):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                Path(name).write_bytes(content)
            else:
                Image.fromarray(content).save(name)
            self.owners[Path(name)] = "user"

    def retake(self, data, index):
        host, mask = self.pixels.integers(2, 128, (32, 32, 3), np.uint8), np.zeros((32, 32), bool)
        mask[4 + index : 18, 6:20] = True
        self.put(f"{data}/hosts/{index}.png", host)
        self.put(f"{data}/images/{index}.png", host + np.uint8(100) * mask[..., None])
        self.put(f"{data}/masks/{index}.png", mask)

    def meddle(self):
        choose, ours = self.random.choice, sorted(f for f in snapshot() if f.parts[0] in "xy")
        ours = [file for file in ours if self.owners[file][0] != "train"]  # Always the run's own.
        action = choose(["retake"] * 4 + ["add", "edit", "delete", "clear"])
        self.log.append(action)
        if action == "retake":
            self.retake(choose("aab"), choose(range(3)))
        elif action == "add":
            self.put(f"{choose('xy')}/{choose(NAMES)}", b"the user's")
        elif action == "clear":  # As `rm -r folder/*`.
            for path in Path(choose("xy")).glob("[!.]*"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        elif ours:
            self.put(choose(ours), b"edited") if action == "edit" else choose(ours).unlink()

    def command(self):
        """A job, as its command and all that decides its results, and the call that runs it."""
        choose = self.random.choice
        out, data, channel = choose(FOLDERS[:2] * 3 + FOLDERS), choose("aab"), choose([0, 0, 1])
        model, source = Localizer(Channel(channel)), choose([f"{data}/images"] * 5 + FOLDERS)
        estimators = DWTDRLBP("haar"), SpliceClassifier(random_state=channel)
        maps, file = choose("xy"), f"{out}/{choose(['svm', 'results.json'])}"
        jobs = {
            ("locate", out, channel): lambda: locate([source], out, model),
            ("evaluate", out, data, channel): lambda: evaluate(data, model, out=out),
            ("evaluate", out, data, maps): lambda: evaluate(data, maps=maps, out=out),
            ("compare", out, data, maps): lambda: compare([data], {}, [maps], [], out),
            ("masks", out, data): lambda: write_host_masks(open_dataset(data, masks=False), out),
            ("forge", out, data, channel): lambda: forged.write_forged(
                open_photos(f"{data}/hosts"), out, 3, 32, channel, Perturb(), Forge()
            ),
            ("fit", file, data, channel): lambda: drlbp.fit([data], *estimators, file),
            ("crossval", out, data, channel): lambda: drlbp.crossval([data], *estimators, 2, out),
            ("train", out, data): lambda: train(Recipe.load("tiny", SHORT_RUN), data, out),
        }
        return self.random.choices(
            list(jobs.items()), [12, 1, 1, 0.3, 2, 2, 1, 0.3, 2 * self.training]
        )[0]

    def run(self):
        again = self.history and self.random.random() < 0.5
        self.history.append(self.random.choice(self.history[-3:]) if again else self.command())
        (job, call), before = self.history[-1], snapshot()
        writes = self.random.choice([self.random.randrange(24), 10**9])
        try:
            with interrupted_after(writes, killed=self.random.random() < 0.5):
                call()
            outcome = "done"
        except Interrupted:
            outcome = "interrupted"
        except InputError as error:
            outcome = "refused"
            self.history.pop()
            self.log.append(str(error))
        self.log.append((job, outcome))
        self.outcomes += [outcome, f"{job[0]} {outcome}"]
        after = snapshot()
        # A run that failed before it saved anything passes to the next.
        unsaved = not any(f.is_relative_to(f"{job[1]}/checkpoints") for f in before)
        for file in before.keys() | after.keys():
            if before.get(file) != after.get(file):
                # The report's hidden previews outlast `rm *`, and pass to the next `locate`.
                inherited = ".previews" in file.parts and self.owners.get(file) != "user"
                inherited |= (
                    unsaved and self.owners.get(file, "")[:2] == ("train", job[1]) == job[:2]
                )
                assert file not in before or inherited or self.owners[file] == job, (file, self.log)
                self.owners[file] = job

    def check_scores(self):
        """Every image that saved maps give a score for has the score of its pixels as they are."""
        for folder, data in [(folder, data) for folder in "xy" for data in "ab"]:
            makers = {self.owners[file] for file in Path(folder).glob("maps/*.png")} - {"user"}
            assert len(makers) <= 1, self.log
            try:
                result = evaluate(data, maps=folder)
            except InputError:
                continue
            for sample, counts in zip(result.samples, result.counts, strict=True):
                image, mask = sample.read()
                levels = image[..., next(iter(makers))[2]]
                expected = [np.bincount(levels[part], minlength=256) for part in (~mask, mask)]
                assert np.array_equal(counts, expected), (folder, sample.image, self.log)
                self.outcomes.append("scored")


@pytest.fixture
def quick_forging(monkeypatch):
    """Compiling the real forger for each job would take all the time, and it touches no file."""

    def forger(photos, size, seed, *_):
        mask = np.tri(size, k=seed, dtype=bool)
        return lambda index: (photos[index % len(photos)].read()[0], mask, "splice")

    monkeypatch.setattr(forged, "_forger", forger)


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 20), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_no_job_changes_anothers_file_and_no_stale_map_is_scored(
    seeds, tmp_path, monkeypatch, quick_forging
):
    outcomes = []
    for seed in seeds:
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        world = World(seed, training=seeds[0] > 0)
        for _ in range(25):
            world.meddle() if world.random.random() < 0.3 else world.run()
            world.check_scores()
        outcomes += world.outcomes
    tally = {name: outcomes.count(name) for name in ("done", "refused", "interrupted", "scored")}
    assert min(tally.values()) >= len(seeds), tally
