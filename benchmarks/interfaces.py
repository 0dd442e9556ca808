"""Every command and public function on three sizes of input: `python -m benchmarks.interfaces`.

A command's time includes starting Python. Run it twice: the first run fills the compilation cache.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from mfcn_jax.decoding.images import read_image
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import write_csv, write_png
from mfcn_jax.terminal import notice
from mfcn_jax.workflows.demo import sample_photos

# Of the dataset, in images of 256 x 384, and of the single photo.
SIZES = {
    "small": (20, (480, 640)),
    "usual": (100, (3000, 4000)),
    "ten times": (1000, (9500, 12650)),
}
COMMANDS = [
    "--help",
    "demo",
    "locate photo.jpg --out one",
    "locate photo.jpg --out enhanced --method edge-enhanced",
    "locate set/images --out found",
    "evaluate --data set --out scored",
    "evaluate --data set --maps found",
    "compare --data set --maps found --out compared",
    "data audit set",
    "data prepare set",
    "data masks set --out derived",
    "data forge set/images --out forged --count COUNT",
    "train tiny --data set --out run --set steps=20",
    "drlbp crossval --data set",
    "drlbp fit --data set --out svm",
    "drlbp predict set/images --model svm",
    "drlbp predict photo.jpg --model svm",
]
SETUP = """
from mfcn_jax import *
from mfcn_jax.drlbp import *
import time
tune_process()
def timed(code):
    began = time.perf_counter()
    exec(code, globals())
    print(time.perf_counter() - began)
Localizer.load()("photo.jpg"), Localizer.load()("set/images/0.jpg")
"""
FUNCTIONS = {
    "open_dataset": "data = open_dataset('set'); paths = [s.image for s in data.samples]",
    "Recipe.load": "recipe = Recipe.load('tiny', ['steps=20'])",
    "MFCN('compact')": "MFCN('compact')",
    "Localizer.load": "localizer = Localizer.load()",
    "Localizer, on the photo": "localizer('photo.jpg').verdict",
    "Localizer.each": "[found.verdict for found in localizer.each(paths)]",
    "evaluate, of a function": "evaluate(data, lambda image: image[..., 0])",
    "train": "train(recipe, data, 'run-from-python')",
    "DWTDRLBP.transform": "features = DWTDRLBP().fit_transform(paths)",
    "SpliceClassifier.fit": "SpliceClassifier().fit(features, [s.tampered for s in data.samples])",
    "load_model, save_model": "save_model(load_model('svm'), 'svm-again')",
}


def write_inputs(folder: Path, count: int, size: tuple[int, int]) -> None:
    """`set`: pairs of a host and its splice. `photo.jpg`: the temple, enlarged, with grain."""
    rng, photos = np.random.default_rng(count), [read_image(path) for path in sample_photos()]
    for name in "images", "masks":
        (folder / "set" / name).mkdir(parents=True)
    rows = []
    for index in range(0, count, 2):
        top, left, y, x = rng.integers([171, 256, 170, 280])
        host = photos[index // 2 % 2][top : top + 256, left : left + 384]
        mask = np.zeros((256, 384), bool)
        mask[y : y + 80, x : x + 100] = True
        spliced = np.where(mask[..., None], photos[1 - index // 2 % 2][:256, :384], host)
        for number, image in enumerate([host, spliced], index):
            Image.fromarray(image).save(folder / f"set/images/{number}.jpg", quality=90)
        write_png(folder / f"set/masks/{index}.png", mask)
        rows += [[f"images/{index}.jpg", "", index]]
        rows += [[f"images/{index + 1}.jpg", f"masks/{index}.png", index]]
    write_csv(folder / "set/manifest.csv", ["image", "mask", "group"], rows)
    photo = np.array(Image.fromarray(photos[0] // 8 * 7).resize(size[::-1]))
    photo += rng.integers(12, size=(*size, 1), dtype=np.uint8)
    Image.fromarray(photo).save(folder / "photo.jpg", quality=90)


def run(folder: Path, *arguments: str, **environment: str) -> tuple[float, float, str]:
    """The seconds, peak GiB and output of one Python process."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"TFDS_DATA_DIR": "records", **environment},
            stdout=output,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            raise SystemExit(f"failed: {shlex.join(arguments)}")
        output.seek(0)
        return (
            seconds,
            usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20),
            output.read(),
        )


def measure(count: int, size: tuple[int, int]) -> dict[str, str]:
    cells = {}
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_inputs, folder := Path(name), count, size).result()
        if small := count == SIZES["small"][0]:
            seconds, *_ = run(folder, "-m", "mfcn_jax", "demo", XDG_CACHE_HOME=f"{name}/cache")
            cells["mfcn demo, with an empty cache"] = f"{seconds:.2f} s"
        for command in COMMANDS:
            words = command.replace("COUNT", str(count)).split()
            if small or command not in ("--help", "demo"):
                seconds, memory, _ = run(folder, "-m", "mfcn_jax", *words)
                cells[f"mfcn {command}"] = f"{seconds:.2f} s, {memory:.1f} GiB"
                notice(f"{count}: {command}: {cells[f'mfcn {command}']}")
        *_, printed = run(folder, "-c", SETUP + f"list(map(timed, {list(FUNCTIONS.values())}))")
    times = (f"{float(seconds):.2f} s" for seconds in printed.split())
    return cells | dict(zip(FUNCTIONS, times, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    columns = {name: measure(*SIZES[name]) for name in parser.parse_args().sizes}
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [[name, *(cells.get(name) for cells in columns.values())] for name in names]
    print(Table(["", *columns], rows).markdown())


if __name__ == "__main__":
    main()
