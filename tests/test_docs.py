"""The docs' `sh` and `python` examples run as written, but for a small network and three steps."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from mfcn_jax import Recipe
from mfcn_jax.training.recipe_file import flatten

ROOT = Path(__file__).parent.parent
BLOCKS = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCKS.search(p.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, mfcn, tmp_path, monkeypatch, splices, photos, save, model_file):
    shutil.copytree(splices, tmp_path / "my-data")
    for index, name in enumerate(["photo.jpg", "photos/a.jpg", "photos/b.jpg"]):
        save(tmp_path / name, photos[index % 2][:200, :200])
    load, small = Recipe.load, Recipe.load("tiny", ["steps=3", "class_weights=none"])

    def load_small(*arguments):
        load(*arguments)
        return small

    monkeypatch.setattr(Recipe, "load", load_small)
    monkeypatch.setattr("mfcn_jax.models.file.SHIPPED", model_file)
    monkeypatch.setitem(sys.modules, "mlflow", mlflow := mock.MagicMock())
    monkeypatch.chdir(tmp_path)
    for language, code in BLOCKS.findall(page.read_text()):
        if language == "python":
            exec(code, {"__name__": "__main__"})
            if "mlflow" in code:
                assert mlflow.log_metrics.call_args.args[0]["loss"] > 0
        elif language == "toml":
            (tmp_path / "example.toml").write_text(code)
            assert load("example.toml") != load("compact")
        else:
            for line in code.splitlines():
                assert mfcn(*shlex.split(line, comments=True)[1:]).out


def test_every_recipe_key_is_explained():
    text = (ROOT / "docs/training.md").read_text()
    assert [key for key in flatten(Recipe()) if f"`{key}`" not in text] == []
