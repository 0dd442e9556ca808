"""Train SFCN and MFCN, and write Tables 2 to 6 of Salloum, Ren and Kuo (2018) beside theirs.

python -m pipelines.mfcn_paper --train CASIA2 --test CASIA1 Columbia NC2016 DSO --out runs/paper
"""

import argparse
import dataclasses
from pathlib import Path

from mfcn_jax import InputError, Localizer, Recipe, open_dataset, train, tune_process
from mfcn_jax.evaluation.perturbations import Perturbation
from mfcn_jax.report.tables import Table
from mfcn_jax.storage.output import write_text
from mfcn_jax.workflows.compare import UNTOUCHED, compare

METHODS = ("SFCN", "MFCN", "Edge-enhanced MFCN")
# The published figures, in the order of METHODS. The networks were trained on CASIA v2.0.
IMAGES = {"CASIA v1": 921, "Columbia": 180, "Nimble 2016": 160, "Carvalho": 100}
F1 = {
    "CASIA v1": (0.4770, 0.5182, 0.5410),
    "Columbia": (0.5820, 0.6040, 0.6117),
    "Nimble 2016": (0.4220, 0.4222, 0.5707),
    "Carvalho": (0.4411, 0.4678, 0.4795),
}
MCC = {
    "CASIA v1": (0.4531, 0.4935, 0.5201),
    "Columbia": (0.4201, 0.4645, 0.4792),
    "Nimble 2016": (0.4202, 0.4204, 0.5703),
    "Carvalho": (0.3676, 0.3901, 0.4074),
}
PERTURBED_CARVALHO_F1 = {
    "Table 4: F1 after JPEG compression": {
        "jpeg=70": (0.4350, 0.4434, 0.4496),
        "jpeg=50": (0.4326, 0.4334, 0.4431),
    },
    "Table 5: F1 after Gaussian blur": {
        "blur=0.5": (0.4403, 0.4694, 0.4849),
        "blur=1": (0.4475, 0.4659, 0.4798),
        "blur=1.5": (0.4365, 0.4560, 0.4724),
        "blur=2": (0.4219, 0.4376, 0.4482),
    },
    "Table 6: F1 after white Gaussian noise": {
        "noise=25": (0.4400, 0.4674, 0.4786),
        "noise=20": (0.4328, 0.4677, 0.4811),
        "noise=15": (0.4307, 0.4577, 0.4719),
    },
}


def tables(cells: list[dict]) -> dict[str, Table]:
    def rows(score: str, condition: str, published):
        for cell in cells:
            if cell["perturbation"] == condition:
                dataset, figures = published(cell["protocol"]["layout"])
                ours = [cell["pixel"][f"{score}_best"], cell["pixel"][score], cell["floor"][score]]
                figure = figures and f"{figures[METHODS.index(cell['method'])]:.4f}"
                theirs = [figure, figures and dataset, IMAGES.get(dataset)]
                yield [cell["dataset"], cell["tampered"], condition, cell["method"], *ours, *theirs]

    def header(score: str) -> list[str]:
        ours = ["dataset", "images", "perturbation", "method", f"{score}_best", score, "floor"]
        return [*ours, f"published {score}_best", "on", "images"]

    result = {
        title: Table(
            header(score), list(rows(score, UNTOUCHED, lambda name, f=figures: (name, f.get(name))))
        )
        for title, score, figures in [("Table 2: F1", "f1", F1), ("Table 3: MCC", "mcc", MCC)]
    }
    for title, conditions in PERTURBED_CARVALHO_F1.items():
        named = {UNTOUCHED: F1["Carvalho"]} | {
            str(Perturbation.parse(t)): f for t, f in conditions.items()
        }
        body = [
            r for name, f in named.items() for r in rows("f1", name, lambda _, f=f: ("Carvalho", f))
        ]
        result[title] = Table(header("f1"), body)
    return result


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--test", nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="mfcn")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args(arguments)
    tune_process()
    try:
        recipe = Recipe.load(options.recipe, options.set)
        # The paper tests on one subset of Nimble.
        tests = [
            f"{path.rstrip('/')}#Nimble-SCI"
            if open_dataset(path).layout == "Nimble 2016" and "#" not in path
            else path
            for path in options.test
        ]
        sfcn, mfcn = (
            Localizer.load(
                train(dataclasses.replace(recipe, edge=edge), options.train, options.out / name)
            )
            for name, edge in [("sfcn", False), ("mfcn", True)]
        )
        models = dict(zip(METHODS, [sfcn, mfcn, mfcn.changed("edge-enhanced")], strict=True))
        perturb = [text for conditions in PERTURBED_CARVALHO_F1.values() for text in conditions]
        cells = compare(tests, models, [], perturb, options.out / "comparison")["results"]
    except InputError as error:
        parser.exit(2, f"{error}\n")
    trained_on = ", ".join(Path(path).name for path in options.train)
    text = (
        f"# The MFCN paper's tables\n\nOurs: the recipe {options.recipe}, {recipe.steps} steps on "
        f"{trained_on}. Published: VGG-16, on the 5,123 tampered images of CASIA v2.0.\n"
    )
    if any(any((cell["protocol"]["trained_on"] or {}).values()) for cell in cells):
        text += (
            "\nSome test images share a host with the training set: see comparison/comparison.md.\n"
        )
    text += "".join(f"\n## {title}\n\n{table.markdown()}" for title, table in tables(cells).items())
    write_text(options.out / "tables.md", text)
    print(text)


if __name__ == "__main__":
    main()
