import numpy as np
import pytest

from mfcn_jax import Recipe, open_dataset
from mfcn_jax.models.file import Model
from pipelines import drlbp_study, mfcn_paper


@pytest.mark.slow
def test_the_mfcn_papers_tables_on_tiny(splices, tmp_path, save):
    for index, sample in enumerate(open_dataset(splices).samples[:3]):
        image, mask = sample.read()
        save(tmp_path / f"dso/DSO-1/splicing-0{index}.png", image)
        save(tmp_path / f"dso/DSO-1-Fake-Images-Masks/splicing-0{index}.png", ~mask * np.uint8(255))
    data = [
        "--train",
        str(splices),
        "--test",
        str(tmp_path / "dso"),
        "--out",
        str(tmp_path / "out"),
    ]
    mfcn_paper.main([*data, "--recipe", "tiny", "--set", "steps=3"])
    tables = (tmp_path / "out/tables.md").read_text().split("## ")[1:]
    assert [table.count("| dso | 3 |") for table in tables] == [3, 3, 9, 15, 12]
    assert "| 0.4795 | Carvalho | 100 |" in tables[0] and "0.4719" in tables[4]


def test_the_drlbp_study(splices, tmp_path):
    drlbp_study.main(["--data", str(splices), "--out", str(tmp_path), "--folds", "3"])
    text = (tmp_path / "study.md").read_text()
    assert "| ours, stored chroma | splices | 35 |" in text and "0.9895" in text


def test_the_shipped_model_is_applied_as_its_last_recipe_says():
    stages = [Recipe.load(f"pipelines/shipped{name}.toml") for name in ("_start", "_middle", "")]
    assert [stage.start for stage in stages] == ["imagenet", "runs/start", "runs/middle"]
    model, last = Model.load(), stages[-1]
    assert (model.sides, model.mirror) == (last.sides, last.mirror)
    assert last.float16_file
