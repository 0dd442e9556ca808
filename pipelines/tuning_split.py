"""Split CASIA v1.0 by host photo into `tuning.csv` and `test.csv`.

Hosts whose number is a multiple of 5 may serve to choose recipes, checkpoints and thresholds for
the shipped model. The rest are its test data.
"""

import argparse
from pathlib import Path

from mfcn_jax import open_dataset
from mfcn_jax.datasets.manifests import write_manifest
from mfcn_jax.datasets.splits import host_of


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("casia1")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args(arguments)
    samples = open_dataset(options.casia1).samples
    options.out.mkdir(parents=True, exist_ok=True)
    for name, tuning in ("tuning.csv", True), ("test.csv", False):
        part = [sample for sample in samples if host_of(sample).endswith(("0", "5")) == tuning]
        write_manifest(options.out / name, part)
        print(f"{options.out / name}: {len(part)} images, {sum(s.tampered for s in part)} tampered")


if __name__ == "__main__":
    main()
