"""The time and memory that opening a list of a million rows takes, for each kind of list.

python -m benchmarks.lists [--rows N]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

KINDS = {
    "manifest.csv": ("image,mask,group,kind\n", "{0},{1},host{2},splice\n"),
    "mvss.txt": ("", "./{0} ./{1} 1\n"),
    "pscc.txt": ("", "{0} {1}\n"),
    "catnet.txt": ("", "{0},{1},{0}\n"),
    "imdlbenco.json": None,
}
OPEN = """
import resource, sys, time
from mfcn_jax import open_dataset
start = time.perf_counter()
rows = len(open_dataset(sys.argv[1]))
memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{rows} rows, {time.perf_counter() - start:.1f} s, {memory:.0f} MiB")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    count = parser.parse_args().rows
    for name, kind in KINDS.items():
        rows = ((f"images/photo_{n:07}.jpg", f"masks/photo_{n:07}_gt.png", n) for n in range(count))
        with tempfile.TemporaryDirectory() as folder:
            with open(path := Path(folder, name), "w") as file:
                if kind is None:
                    json.dump([row[:2] for row in rows], file)
                else:
                    file.write(kind[0])
                    file.writelines(kind[1].format(*row) for row in rows)
            print(name, end=": ", flush=True)
            subprocess.run([sys.executable, "-c", OPEN, path], check=True)


if __name__ == "__main__":
    main()
