"""The DWT-DRLBP paper's study, with both kinds of chroma and the controls, beside its figures.

python -m pipelines.drlbp_study --data CASIA1 CASIA2 Columbia --out runs/drlbp
"""

import argparse
from pathlib import Path

from mfcn_jax import InputError
from mfcn_jax.drlbp import DWTDRLBP, SpliceClassifier
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import write_text
from mfcn_jax.workflows.drlbp import crossval, studies, tables


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--folds", type=int, default=10)
    options = parser.parse_args(arguments)
    beside, sections = [], []
    for chroma in "rgb", "stored":
        estimators = DWTDRLBP(chroma=chroma), SpliceClassifier(search=True)
        try:
            result = crossval(options.data, *estimators, options.folds, options.out / chroma)
        except InputError as error:
            parser.exit(2, f"{error}\n")
        ours, names = f"ours, {chroma} chroma", " and ".join(result["datasets"])
        alike = result["controls"]["reencoded"]["accuracy"]
        beside.append(
            [
                ours,
                names,
                result["tampered"] + result["authentic"],
                result["accuracy"]["mean"],
                alike,
            ]
        )
        if jpeg := result["groups"]["format"].get("JPEG"):
            beside.append([ours, "their JPEG files", jpeg["images"], jpeg["accuracy"], None])
        sections += [f"## Chroma: {chroma}\n", *(table.markdown() for table in tables(result))]
        sections += [
            Table(
                ["", "meaning"], [[n, r["meaning"]] for n, r in studies(result).items()]
            ).markdown()
        ]
        sections += [f"![ROC]({chroma}/roc.png)\n"]
    # These are the accuracies that the paper's text states.
    beside.append(["published", "Columbia, CASIA v1.0 and v2.0", 14698, "0.9895", None])
    beside.append(["published", "the JPEG files of CASIA", None, "0.98", None])
    overview = Table(["", "data", "images", "accuracy", "re-encoded"], beside).markdown()
    text = "\n".join(["# The DWT-DRLBP study\n", overview, *sections])
    write_text(options.out / "study.md", text)
    print(text)


if __name__ == "__main__":
    main()
