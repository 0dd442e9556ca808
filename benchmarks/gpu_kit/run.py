"""Install the kit, then run the GPU tests and the comparisons with PyTorch, within 8 minutes.

`python3 -m benchmarks.gpu_kit.run --out DIR`. This needs no network, and it installs into a
temporary folder, so the machine's own packages stay as they are.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from importlib import metadata
from pathlib import Path

from benchmarks.gpu_kit import CHECKOUT, CONTENTS, KIT, WHEELS

SUMMARY = "kit.json"
_FIND_GPU = """
import jax, torch
print("JAX", jax.__version__, jax.devices(), "PyTorch", torch.__version__)
assert jax.default_backend() == "gpu", "JAX finds no GPU"
assert torch.cuda.is_available(), "PyTorch finds no GPU"
"""
# The same code and peers, at sizes that a CPU compiles in time.
_ON_CPU = ["--together", "--recipes", "tiny", "--sizes", "64x96", "--batches", "4", "--rounds", "2"]


class Steps:
    """Runs commands against one deadline, and records each as it ends."""

    def __init__(self, out: Path, limit: float, environment: dict[str, str], about: dict) -> None:
        self.out, self.environment, self.about = out, os.environ | environment, about
        self.deadline, self.done = time.monotonic() + limit, {}
        (out / "log.txt").write_bytes(b"")

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, name: str, arguments: list, longest: float = float("inf")) -> bool:
        """Run Python with `arguments`. Returns whether that went well."""
        began, allowed, outcome = time.monotonic(), min(longest, self.seconds_left), "out of time"
        if allowed > 0:
            print(f"== {name}", flush=True)
            outcome = self._python(arguments, allowed)
        self.done[name] = {"outcome": outcome, "seconds": round(time.monotonic() - began, 1)}
        summary = json.dumps(self.about | {"steps": self.done}, indent=2)
        (self.out / SUMMARY).write_text(summary + "\n")
        return outcome == "passed"

    def _python(self, arguments: list, allowed: float) -> str:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=CHECKOUT,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # So that its own workers can be ended with it.
        )
        copying = threading.Thread(target=self._copy, args=(process.stdout,), daemon=True)
        copying.start()
        try:
            return "failed" if process.wait(allowed) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            copying.join(2)

    def _copy(self, output) -> None:
        with output, open(self.out / "log.txt", "ab", buffering=0) as log:
            while chunk := output.read1():
                log.write(chunk)
                sys.stdout.buffer.write(chunk)
                sys.stdout.flush()


def _check_machine(contents: dict) -> dict[str, str]:
    """The versions of the packages that the kit leaves to this machine. All must be there."""
    if not platform.python_version().startswith(contents["python"] + "."):
        raise SystemExit(f"The kit is for Python {contents['python']}, not {sys.version}")
    found, missing = {}, set()
    for name in (re.match(r"[\w.-]+", text)[0] for text in contents["expected"]):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            missing.add(name)
    if missing:
        raise SystemExit(
            f"This machine lacks {', '.join(sorted(missing))}. Save `pip list --format=freeze` "
            "from here as FILE, and pack again with `make gpu-kit PRESENT=FILE`."
        )
    return found


def _environment(scratch: Path, cpu: bool) -> dict[str, str]:
    search = [str(CHECKOUT), str(scratch / "site"), os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TMPDIR": str(scratch),  # Which also holds PyTorch's compiled code.
        "XDG_CACHE_HOME": str(scratch / "cache"),
        # Many processes share the GPU, and several compile at once.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": str(max(1, len(os.sched_getaffinity(0)) // 3)),
    } | ({"JAX_PLATFORMS": "cpu", "MFCN_TEST_GPU_ON_CPU": "1"} if cpu else {})


def _enlarged(dataset: Path, target: Path) -> Path:
    """32 copies of a dataset, each with its own last byte, so that it fits no processor's cache."""
    for file in dataset.glob("*/*"):
        (folder := target / file.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(32):
            (folder / f"{copy}-{file.name}").write_bytes(file.read_bytes() + bytes([copy]))
    return target


def _run(steps: Steps, scratch: Path, cpu: bool) -> None:
    out, data = steps.out, ["--data", _enlarged(KIT / "dataset", scratch / "dataset")]
    with tarfile.open(KIT / WHEELS) as archive:
        archive.extractall(scratch / "wheels", filter="data")
    install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
    install += ["--target", scratch / "site", *scratch.glob("wheels/*")]
    if not steps.run("install", install):
        return
    if not cpu and not steps.run("finding the GPU", ["-c", _FIND_GPU], 60):
        print("To try the kit without a GPU, add --cpu.")
        return
    tests = ["-m", "pytest", "tests/gpu", "-n", 2 if cpu else 5, "-p", "no:cacheprovider", "-q"]
    steps.run("GPU tests", [*tests, f"--junitxml={out / 'tests.xml'}"], steps.seconds_left / 4)
    # The comparison gives up by itself before the deadline, so that it can say what is missing.
    limit = ["--limit", round(steps.seconds_left - 15), *(_ON_CPU if cpu else [])]
    steps.run("networks", ["-m", "benchmarks.network", "--out", out, *data, *limit])
    loader = ["-m", "benchmarks.loader", "--out", out / "loader.json", *data, "--quick"]
    steps.run("loader", loader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu-kit"))
    parser.add_argument("--cpu", action="store_true", help="run small cases without a GPU")
    parser.add_argument("--limit", type=float, default=470, help="seconds for everything")
    options = parser.parse_args()
    if not (KIT / CONTENTS).exists():
        raise SystemExit(f"There is no kit in {KIT}. Pack one with `make gpu-kit`.")
    about = {"on_cpu": options.cpu}
    about["versions"] = _check_machine(json.loads((KIT / CONTENTS).read_text()))
    out = options.out.resolve()
    # A run that ended before it had any result leaves only these two files.
    if out.is_dir() and set(os.listdir(out)) not in (set(), {SUMMARY, "log.txt"}):
        raise SystemExit(f"{out} is not empty; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running step ends too.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        steps = Steps(out, options.limit, _environment(Path(scratch), options.cpu), about)
        _run(steps, Path(scratch), options.cpu)
    ends = (
        f"{name} {step['outcome']} ({step['seconds']:.0f} s)" for name, step in steps.done.items()
    )
    print(f"On {'CPU' if options.cpu else 'the GPU'}: {', '.join(ends)}. Results are in {out}")
    sys.exit(any(step["outcome"] != "passed" for step in steps.done.values()))


if __name__ == "__main__":
    main()
