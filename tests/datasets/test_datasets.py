import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax import InputError, open_dataset
from mfcn_jax.datasets.casia import _describe
from mfcn_jax.datasets.manifests import read_manifest, write_manifest
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.storage.output import unique_stems

IMAGE = np.zeros((8, 12, 3), np.uint8)
MASK = np.pad(np.full((2, 3), 255, np.uint8), [(0, 6), (0, 9)])


def names(entries):
    return sorted(entry[0].rsplit("/", 1)[1] for entry in entries)


def test_pairing_is_by_name_and_what_is_left_out_is_named(tmp_path, save):
    for name in (
        "a.jpg",
        "b.JPG",
        "c.png",
        "short.png",
        "turned.png",
        "alone.png",
        "x/1.png",
        "y/1.png",
    ):
        save(tmp_path / "images" / name, IMAGE)
    masks = {
        "a.png": MASK,
        "b_gt.png": MASK,
        "c_mask.png": MASK,
        "short.png": MASK[1:],
        "turned.png": MASK.T,
    }
    for name, mask in (masks | {"orphan.png": MASK, "x/1.png": MASK, "y/1.png": MASK}).items():
        save(tmp_path / "masks" / name, mask)
    for stray in "0index.txt", "._a.jpg", "Thumbs.db":
        (tmp_path / "images" / stray).write_text("stray")
    dataset = open_dataset(tmp_path)
    assert (
        names(dataset) == ["1.png", "1.png", "a.jpg", "b.JPG", "c.png"] and dataset.authentic == 0
    )
    assert dataset[-1].mask.endswith("masks/y/1.png")
    assert names(dataset.excluded) == ["alone.png", "orphan.png", "short.png", "turned.png"]
    assert "the mask is 8x12 pixels and the image is 12x8" in [e.reason for e in dataset.excluded]


def test_a_mask_in_another_subfolder_is_not_borrowed(tmp_path, save):
    for name in "images/x/1.png", "images/x/2.png", "masks/y/1.png", "masks/x/2.png":
        save(tmp_path / name, MASK)
    assert names(open_dataset(tmp_path)) == ["2.png"]


def test_carvalho_has_black_masks(tmp_path, save):
    save(tmp_path / "DSO-1/splicing-01.png", IMAGE)
    save(tmp_path / "DSO-1/normal-01.png", IMAGE)
    save(tmp_path / "DSO-1-Fake-Images-Masks/splicing-01.png", 255 - MASK)
    spliced, normal = open_dataset(tmp_path)
    assert not normal.tampered
    np.testing.assert_array_equal(spliced.read()[1], MASK > 0)


def test_folders_without_masks_serve_only_where_masks_are_not_needed(tmp_path, save):
    save(tmp_path / "tampered/a.png", IMAGE)
    save(tmp_path / "authentic/b.png", IMAGE)
    assert [sample.tampered for sample in open_dataset(tmp_path, masks=False)] == [True, False]
    assert names(open_dataset(tmp_path).excluded) == ["a.png"]
    with pytest.raises(InputError, match="no known layout"):
        open_dataset(tmp_path / "tampered")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "image,mask\nin/a é.png,gt/a.png\nin/b.png,\n"),
        (
            "m.csv",
            '\ufeffMask; Image ;note\r\n"gt\\a.png";in\\a é.png;x,y\r\n;;\r\n;in\\b.png;\r\n',
        ),
        ("m.csv", "My splices\n\nimage\tmask\rin/a é.png\tgt/a.png\rin/b.png"),
        ("m.json", json.dumps([["in/a é.png", "gt/a.png"], ["in/b.png", "Negative"]])),
        ("m.txt", "in/a é.png gt/a.png 1\nin/b.png None 0\n"),
        ("m.txt", "in/a é.png\tgt/a.png\t1\nin/b.png\tNone\t0\n"),
        ("m.txt", "in/a é.png,gt/a.png,in/a.jpg\nin/b.png,None,in/b.jpg\n"),
    ],
)
def test_every_list_gives_the_same_samples(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    expected = [
        Sample(f"{tmp_path}/in/a é.png", True, f"{tmp_path}/gt/a.png"),
        Sample(f"{tmp_path}/in/b.png", False),
    ]
    assert open_dataset(tmp_path / name).samples == expected


def test_other_tools_paths_may_be_relative_to_the_working_directory(tmp_path, save, monkeypatch):
    save(tmp_path / "data/a.png", IMAGE)
    (tmp_path / "data/m.json").write_text('[["data/a.png", "Negative"]]')
    monkeypatch.chdir(tmp_path)
    assert open_dataset("data/m.json")[0].image == str(tmp_path / "data/a.png")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a manifest"),
        (b"image,maks\na.png,b.png\n", "columns image and mask"),
        (b"image,mask\n,b.png\n", "line 2: no image"),
        (b"image,mask\na.png,b,1.png\n", "line 2: more cells"),
        (b"image,mask\na.png,b.png\na.png,\n", "line 3: .* another mask"),
        ("image,mask\né.png,\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "m.csv")


FILE_NAMES = st.text("ab =+-@,;|\"'é_.", min_size=1, max_size=6).map(
    lambda text: f"{text.strip()}x.png"
)


@given(st.lists(FILE_NAMES, min_size=1, unique=True))
def test_a_written_manifest_reads_back(tmp_path_factory, files):
    root = tmp_path_factory.getbasetemp()
    samples = [
        Sample(f"{root}/{n}", True, f"{root}/m/{n}", group=n, traits={"kind": "splice"})
        for n in files
    ]
    write_manifest(root / "written.csv", samples)
    assert read_manifest(str(root / "written.csv")).samples == samples
    assert not any(
        line.startswith(("=", "+", "-", "@"))
        for line in (root / "written.csv").read_text().splitlines()
    )


@given(st.text('image,mask;"\n\r\0 .png01', max_size=40), st.sampled_from(["", "image,mask\n"]))
def test_any_text_is_read_or_refused(tmp_path_factory, text, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(header + text)
    try:
        assert open_dataset(path).samples
    except InputError as error:
        assert "any.csv" in str(error)


@given(st.lists(st.from_regex(r"(/[aA_]{1,2}){1,3}\.(png|jpg)", fullmatch=True), unique=True))
def test_different_inputs_never_share_an_output(paths):
    assert len({name.casefold() for name in unique_stems(paths)}) == len(paths)


@given(st.from_regex(r"(Sp|Tp)_[DS]_[A-Z]{3}_[A-Z]_([A-Z]_)?[a-z0-9_.]{0,20}", fullmatch=True))
def test_a_stray_casia_name_is_still_a_tampered_sample(name):
    sample = _describe(f"/{name}.jpg", None)
    assert sample.tampered and (sample.group or "") in name


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("CASIA1", (919, 800)),
        ("CASIA2", (10, 6)),
        ("Columbia", (8, 3)),
        ("NIST16", (2, 1)),
        ("NIST16#Nimble-SCI", (1, 1)),
    ],
)
def test_real_datasets_have_their_counts_and_polarity(real_data, name, counts):
    dataset = open_dataset(real_data / name)
    assert (dataset.tampered, dataset.authentic) == counts
    assert 0 < np.mean([s.read()[1].mean() for s in dataset.samples[:10] if s.tampered]) < 0.4


def test_casia_v1_pairs_corrected_names_in_either_layout(real_data, tmp_path):
    dataset = open_dataset(real_data / "CASIA1")
    assert sorted(name[-8:-4] for name in names(dataset.excluded)) == ["0275", "0542"]
    assert [s.traits.get("kind") for s in dataset].count("copy-move") == 459
    shutil.copytree(real_data / "CASIA1/Sp", tmp_path / "Tp/CM")
    (tmp_path / "CASIA 1.0 groundtruth").symlink_to(real_data / "CASIA1/CASIA 1.0 groundtruth")
    assert open_dataset(tmp_path).tampered == 919
