"""Pack the wheels and images that a GPU machine lacks: `make gpu-kit`."""

import argparse
import io
import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu_kit import CHECKOUT, CONTENTS, KIT, WHEELS

LIMIT = 25 * 2**20
PYTHON = "3.12"
_TEST_TOOLS = ["pytest", "pytest-xdist", "hypothesis", "torch"]
_LEFT_OUT = {"imagecodecs"}  # Larger than the kit, and imported only for rare kinds of image file.
_TARGET = {
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.0",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
}
# pip matches a platform exactly, so every glibc up to Ubuntu 22.04's is listed.
_PLATFORMS = [f"manylinux_2_{n}_x86_64" for n in range(35, 16, -1)] + ["manylinux2014_x86_64"]
_CREDITS = """These images are altered from two photos on Flickr, which come with scikit-learn:
a temple by danielbuechele and a flower by vultilion, both under CC BY 2.0
(https://creativecommons.org/licenses/by/2.0/).
"""


def names_in(text: str) -> set[str]:
    """The packages in a requirements file, or in the output of `pip list --format=freeze`."""
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    return {canonicalize_name(Requirement(line).name) for line in lines if line}


def resolve(
    wanted: Iterable[str], present: set[str], requires: Callable[[str], list[str]]
) -> tuple[set[str], set[str]]:
    """The packages to pack, and the requirements that are left to the `present` ones.

    A package that is present has its own dependencies, but maybe not those of its extras.
    """
    packed, expected, seen = set(), set(), set()
    waiting = [(text, "") for text in wanted]
    while waiting:
        text, extra = waiting.pop()
        requirement = Requirement(text)
        if requirement.marker and not requirement.marker.evaluate(_TARGET | {"extra": extra}):
            continue
        if extra and not (requirement.marker and "extra" in str(requirement.marker)):
            continue  # It is not the extra's, but the package's own.
        name = canonicalize_name(requirement.name)
        if name in _LEFT_OUT:
            continue
        if name in present:
            expected.add(f"{name}{requirement.specifier}")
        else:
            packed.add(name)
        for extra in requirement.extras | (set() if name in present else {""}):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(text, extra) for text in requires(name)]
    return packed, expected


def _download(name: str, folder: Path) -> Path:
    """The package's wheel for the GPU machine, at the version of `constraints.txt`."""
    pins = (CHECKOUT / "constraints.txt").read_text().splitlines()
    for pin in (Requirement(line) for line in pins if line and not line.startswith("#")):
        if canonicalize_name(pin.name) == name and (not pin.marker or pin.marker.evaluate(_TARGET)):
            name = f"{name}{pin.specifier}"
    pip, common = [sys.executable, "-m", "pip"], ["--quiet", "--no-deps", name]
    target = ["--only-binary=:all:", f"--python-version={PYTHON}", "--implementation=cp"]
    target += [f"--platform={platform}" for platform in _PLATFORMS]
    download = [*pip, "download", *target, "--dest", folder, *common]
    if (failed := subprocess.run(download, capture_output=True, text=True)).returncode:
        # Some packages are published only as source. One in pure Python can be built here.
        subprocess.run([*pip, "wheel", "--wheel-dir", folder, *common])
        if not any(folder.glob("*-none-any.whl")):
            raise SystemExit(f"There is no wheel of {name} for the GPU machine:\n{failed.stderr}")
    return next(folder.glob("*.whl"))


def _requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        (info,) = (p for p in zipfile.Path(archive).iterdir() if p.name.endswith(".dist-info"))
        return metadata.PathDistribution(info).requires or []


def _archive(wheels: list[Path], target: Path) -> None:
    """Compress the wheels together and not each on its own, which makes them smaller."""
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "dict_size": 2**26}]
    with lzma.open(target, "w", filters=filters) as xz, tarfile.open(None, "w|", xz) as archive:
        for wheel in wheels:
            plain = io.BytesIO()
            with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(plain, "w") as copy:
                for entry in source.infolist():
                    copy.writestr(entry, source.read(entry), zipfile.ZIP_STORED)
            member = tarfile.TarInfo(wheel.name)
            member.size = plain.tell()
            plain.seek(0)
            archive.addfile(member, plain)


def _fill(kit: Path, present: set[str], scratch: Path) -> list[str]:
    from mfcn_jax.bench.inputs import write_files

    wheels: dict[str, Path] = {}

    def requires(name: str) -> list[str]:
        if name not in wheels:
            wheels[name] = _download(name, scratch / name)
        return _requirements(wheels[name])

    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    packed, expected = resolve(project["dependencies"] + _TEST_TOOLS, present, requires)
    write_files(kit / "dataset", (256, 384), 16)
    _archive([wheels[name] for name in sorted(packed)], kit / WHEELS)
    (kit / "CREDITS.txt").write_text(_CREDITS)
    contents = {"python": PYTHON, "packed": sorted(packed), "expected": sorted(expected)}
    (kit / CONTENTS).write_text(json.dumps(contents, indent=2) + "\n")
    return sorted(packed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--present",
        type=Path,
        default=Path(__file__).with_name("present.txt"),
        help="what the GPU machine has: the output of `pip list --format=freeze` there",
    )
    present = names_in(parser.parse_args().present.read_text())
    if KIT.exists() and not (KIT / CONTENTS).exists():
        raise SystemExit(f"{KIT} is not a kit; move it away")
    with tempfile.TemporaryDirectory() as scratch:
        packed = _fill(kit := Path(scratch, "kit"), present, Path(scratch, "downloads"))
        if (size := sum(512 * file.stat().st_blocks for file in kit.rglob("*"))) > LIMIT:
            raise SystemExit(
                f"The kit would take {size / 2**20:.1f} MiB, over its {LIMIT >> 20}. "
                f"Install some of these on the GPU machine: {', '.join(packed)}"
            )
        shutil.rmtree(KIT, ignore_errors=True)
        shutil.move(kit, KIT)
    print(f"Packed {len(packed)} wheels and the images into {KIT}: {size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
