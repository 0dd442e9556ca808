"""`mfcn bench`. What it reports is tested here, and never how fast anything is."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from mfcn_jax.bench import parts, run
from mfcn_jax.bench.case import PARTS

DEVICE = {"platform": "gpu", "name": "card", "count": 2, "threads": 16}
QUICK = "--size", "64x64", "--seconds", 0.05, "--repeats", 2


@pytest.fixture
def bench(mfcn, monkeypatch):
    """The command on a made-up machine, where a batch over 32 does not fit for training."""

    def pretend(function, *arguments):
        if function is parts.machine:
            return DEVICE, "bfloat16"
        if function is parts.costs:
            return {"flop_per_image": 1000}
        part, case, _ = arguments
        if part == "train" and case.recipe.batch_size > 32:
            raise MemoryError
        speed = case.recipe.batch_size * 6400 / case.size[0]
        entry = {"images_per_second": speed, "quartiles": [1, 2], "compile_seconds": 3.0}
        return {part: entry, "peak_memory_bytes": 7 if part == "train" else 5}

    monkeypatch.setattr(run, "_apart", pretend)
    return lambda *arguments, status=0: mfcn("bench", *arguments, status=status)


def test_a_sweep_has_every_case_and_running_out_of_memory_is_a_row(bench):
    sweep = "--only", "train", "--only", "inference", "--batch", 64, "--batch", 8
    sweep += "--size", "64x64", "--size", "32x64", "--precision", "auto", "--precision", "float32"
    cases = json.loads(bench(*sweep, "--json").out)["cases"]
    keys = [tuple(c["settings"][k] for k in ("size", "batch_size", "precision")) for c in cases]
    assert keys == [
        ([height, 64], batch, precision)
        for height in (64, 32)
        for batch in (64, 8)
        for precision in ("bfloat16", "float32")
    ]
    assert cases[0]["train"] == {"images_per_second": None, "error": "out of memory"}
    assert cases[0]["inference"]["flop_per_second"] == 6400 * 1000 and "loader" not in cases[0]
    assert cases[2]["train"]["flop_per_second"] == 3 * 800 * 1000
    assert cases[2]["peak_memory_bytes"] == 7
    assert bench(*sweep).out.count("out of memory") == 4


def test_a_baseline_is_matched_by_case_and_its_differences_are_named(bench, tmp_path):
    out = tmp_path / "before.json"
    bench("--batch", 8, "--batch", 16, "--size", "64x64", "--out", out)
    same = json.loads(bench("--batch", 16, "--size", "64x64", "--baseline", out, "--json").out)
    assert same["baseline"] == {"ratios": dict.fromkeys(PARTS, 1), "differences": {}}
    other = "--batch", 16, "--size", "32x64", "--set", "crop=96", "--baseline", out
    assert json.loads(bench(*other, "--json").out)["baseline"] == {
        "ratios": dict.fromkeys(PARTS, 2),
        "differences": {"size": [[64, 64], [32, 64]], "crop": [192, 96]},
    }
    assert "differs in crop: 192 there, 96 here" in bench(*other).out


def test_a_result_of_the_first_release_is_a_baseline(bench):
    stored = Path(__file__).with_name("format-1.json")
    before = json.loads(stored.read_text())["train"]["images_per_second"]
    arguments = "--recipe", "tiny", "--size", "64x64", "--baseline", stored
    found = json.loads(bench(*arguments, "--json").out)["baseline"]
    assert found["ratios"].keys() == {"train", "inference", "pipeline"}
    assert found["ratios"]["train"] == 800 / before and found["differences"]["format"] == [1, 2]
    assert "short bursts" in bench(*arguments).out


def test_out_has_time_and_commit_and_replaces_only_its_own_result(bench, tmp_path):
    out, notes = tmp_path / "result.json", tmp_path / "notes.json"
    printed = json.loads(bench("--out", out, "--json").out)
    assert json.loads(out.read_text()) == printed and printed["time"].endswith("+00:00")
    git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    assert (printed["commit"] or "").removesuffix("-dirty") == git.stdout.strip()
    bench("--out", out, "--baseline", out)
    notes.write_text("{}")
    kept = out.read_text()
    bench("--out", out, "--batch", 4, status=2)
    bench("--out", notes, status=2)
    assert out.read_text() == kept and notes.read_text() == "{}"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--only trian", "nearest is 'train'"),
        ("--only train --data .", "--data has no effect"),
        ("--only loader --data . --size 8x8", "--size has no effect"),
        ("--only loader --precision float32", "--precision has no effect"),
        ("--precision half", "precision"),
        ("--batch 8 --batch 8", "twice"),
        ("--batch 8 --set batch_size=4", "give one"),
        ("--set steps=5", "steps has no effect"),
        ("--batch 8 --batch 3", "not a multiple of 2 devices"),
        ("--baseline pyproject.toml", "not a result of mfcn bench"),
    ],
)
def test_bad_usage_is_refused_before_any_timing(bench, arguments, message):
    printed = bench(*arguments.split(), status=2).err
    assert message in printed and "Timing" not in printed


def test_a_recipe_file_cannot_choose_code_to_import(bench, tmp_path):
    (tmp_path / "recipe.toml").write_text('encoder = "anything:Encoder"')
    assert "may not choose code" in bench("--recipe", tmp_path / "recipe.toml", status=2).err


@pytest.mark.slow
def test_only_the_workers_take_hold_of_a_device():
    """A parent that did would keep three quarters of a GPU from them."""
    code = """if True:
        import sys, benchmarks.loader, benchmarks.network
        assert "jax" not in sys.modules  # A worker imports these before it chooses its platform.
        import jax
        from mfcn_jax.cli.main import main
        jax.config.update("jax_platforms", "none that exists")
        main()
    """
    arguments = ["bench", "--only", "loader", *map(str, QUICK)]
    assert b"loader alone" in subprocess.check_output([sys.executable, "-c", code, *arguments])


@pytest.mark.slow
def test_every_figure_is_reported_for_a_users_data_and_model(mfcn, splices, model_file, tmp_path):
    own = "--data", splices, "--model", model_file, "--profile", tmp_path
    result = json.loads(mfcn("bench", *own, *QUICK, "--json").out)
    for part in PARTS:
        entry = result[part]
        assert len(entry["seconds"]) == 2 and entry["quartiles"][0] <= entry["quartiles"][1]
        assert entry["images_per_second"] == pytest.approx(8 * 2 / sum(entry["seconds"]))
    assert all(result[part]["compile_seconds"] > 0 for part in PARTS[1:])
    assert result["scaling"] == {"1": result["train"]["images_per_second"]}
    assert result["settings"]["encoder"] == "tiny" and result["loader"]["stored_share"] == 1
    for key in "parameters", "latency_seconds", "peak_memory_bytes", "matrix_peak_flop_per_second":
        assert result[key] > 0
    assert any(tmp_path.glob("train/**/*.xplane.pb"))


@pytest.mark.slow
def test_a_batch_that_cannot_be_allocated_is_a_row(mfcn):
    arguments = "--recipe", "tiny", "--only", "inference", "--batch", 2**30, "--size", "999x999"
    assert "out of memory" in mfcn("bench", *arguments, "--seconds", 0.05).out
