import csv
import importlib.util
import os
import posixpath
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax.errors import InputError
from mfcn_jax.storage import paths
from mfcn_jax.storage.output import unique_stems, write_csv

KEYS = st.lists(st.sampled_from(["a", "b", "ab", "c d", "[1]"]), max_size=4).map("/".join)


@given(KEYS, KEYS)
def test_names_in_a_bucket_behave_as_local_ones(one, other):
    first, second = f"gs://b/{one}", f"gs://b/{other}/"
    way = paths.relative(first, second)
    assert way == posixpath.relpath(f"/{one}", f"/{other}")
    assert paths.absolute(paths.join(second, way)) == first.rstrip("/")
    assert paths.parent(first) == f"gs://b/{posixpath.dirname(one)}".rstrip("/")
    shared = posixpath.commonpath([f"/{one}", f"/{other}"])
    assert paths.common([first, second]) == f"gs://b{shared}".rstrip("/")
    assert paths.is_inside(first, second) == Path(f"/{one}").is_relative_to(f"/{other}")


def test_no_way_leads_from_one_store_to_another():
    assert paths.relative("gs://a/x", "gs://b") == paths.relative("gs://a/x", "/run") == "gs://a/x"
    assert paths.relative("/data/x", "gs://b/run") == "/data/x"
    assert paths.join("/run", "gs://a/x") == "gs://a/x"
    assert paths.join("gs://b/run", "/data/x") == "/data/x"
    assert paths.common(["gs://a/x", "/x"]) == ""
    assert len(set(unique_stems(["gs://a/x.png", "gs://b/x.png", "/x.png"]))) == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("https://host/a", "the URLs that work"),
        ("file:///a", "plain path"),
        ("s3://bucket/a", r"pip install 'mfcn-jax\[s3\]'"),
        (Path("gs://bucket/a"), "give gs://bucket/a as text"),
        ("", "not a path"),
        (3, "not int"),
    ],
)
def test_a_path_that_cannot_work_is_refused(path, message, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=message):
        paths.checked(path)


def test_files_of_any_name_are_written_listed_read_and_removed(place):
    names = ["[ab].png", "a.png", "what?.png", "#1 100%.png", "é*.png", "backup~"]
    folder = paths.join(place, "run[1]")
    paths.make_folder(paths.join(folder, "sub"))
    for name in [*names, "sub/x"]:
        paths.write_bytes(paths.join(folder, name), name.encode())
    assert list(paths.walk(folder)) == [
        (folder, ["sub"], sorted(names)),
        (f"{folder}/sub", [], ["x"]),
    ]
    assert [paths.read_bytes(f"{folder}/{name}").decode() for name in names] == names
    first = f"{folder}/[ab].png"
    assert paths.read_bytes(first, 2) == b"[a"
    assert (paths.is_file(first), paths.is_dir(first), paths.is_dir(folder)) == (True, False, True)
    with pytest.raises(FileExistsError):
        paths.create(first, b"")
    paths.append_bytes(first, b"+")
    assert paths.open_binary(first).read() == b"[ab].png+" and paths.stat(first).size == 9
    paths.remove(first)
    paths.remove(first)
    assert paths.listing(folder)[1] == sorted(names[1:])
    with pytest.raises(FileNotFoundError) as missing:
        paths.read_bytes(first)
    assert missing.value.filename == first
    paths.write_bytes(f"{folder}-sibling", b"")
    paths.remove_tree(folder)
    assert not paths.exists(folder) and paths.read_bytes(f"{folder}-sibling", 9) == b""


def test_what_another_writer_does_in_a_bucket_is_seen(bucket, storage_server):
    paths.write_bytes(f"{bucket}/a/x", b"1")
    before = paths.listing(f"{bucket}/a"), paths.stat(f"{bucket}/a/x")
    storage_server.buckets[bucket[5:]].update({"a/x": (10**9, b"2"), "a/y": (1, b"")})
    assert paths.stat(f"{bucket}/a/x").version != before[1].version
    assert paths.listing(f"{bucket}/a") == ([], ["x", "y"])


def test_a_bucket_that_refuses_us_is_not_taken_for_an_empty_one(storage_server):
    with pytest.raises(OSError, match="Forbidden") as refusal:
        paths.exists("gs://forbidden/a")
    assert refusal.value.filename == "gs://forbidden/a"


def test_a_loop_of_links_is_walked_once(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/back").symlink_to(tmp_path)
    assert [folder for folder, *_ in paths.walk(tmp_path)] == [str(tmp_path), f"{tmp_path}/a"]


def test_a_table_names_files_that_are_not_utf8_so_that_they_open(tmp_path):
    (tmp_path / (name := os.fsdecode(b"caf\xe9.png"))).touch()
    write_csv(tmp_path / "list.csv", ["image"], [[name]])
    with open(tmp_path / "list.csv", encoding="utf-8", errors="surrogateescape") as file:
        assert (tmp_path / next(csv.DictReader(file))["image"]).exists()
