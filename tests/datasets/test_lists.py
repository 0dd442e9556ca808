import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax import InputError, open_dataset
from mfcn_jax.datasets.manifests import read_manifest, write_manifest
from mfcn_jax.datasets.samples import Sample

IMAGE = np.zeros((16, 32, 3), np.uint8)
TRUTH = np.pad(np.ones((8, 8), bool), [(8, 0), (8, 16)])
MASK = TRUTH * np.uint8(255)
COLOURS = np.dstack([255 - MASK, MASK, 0 * MASK])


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
        ("m.txt", "./in/a é.png ./gt/a.png 3\r\n\r\n./in/b.png None 0"),
        ("m.txt", "in/a é.png gt/a.png\nin/b.png None\n"),
        ("m.txt", "in/a é.png,gt/a.png\nin/b.png,None\n"),
        ("m.csv", '"in/a é.png";"gt/a.png";"1"\r\n"in/b.png";"None";"0"\r\n'),
        ("m.csv", "in/a é.png gt/a.png 1,,\nin/b.png None 0,,\n"),
        ("m.csv", 'image,mask,note\nin/a é.png,gt/a.png,"two\nlines"\nin/b.png,NaN,"x" \n'),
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
        (b"mask_path,image_path\na.png,b.png\n", "columns image and mask"),
        (b"gt/a.png,in/a.png\n", "mask before its image"),
        (b"a.png\nb.png\n", "no masks"),
        ("image,mask\na.png,\n".encode("utf-16"), "not UTF-8"),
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


FILE_NAMES = st.text("ab =+-@,;|\"'é_.", min_size=1, max_size=6).map(lambda text: f"{text}x.png")


@given(st.lists(FILE_NAMES, min_size=1, unique=True))
def test_a_written_manifest_reads_back(tmp_path_factory, files):
    root = tmp_path_factory.getbasetemp()
    samples = [
        Sample(f"{root}/{n}", True, f"{root}/m/{n}", group=n.strip(), traits={"kind": "splice"})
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


@pytest.mark.parametrize(
    ("start", "row", "odd"),
    [
        ("image,mask\n", "{0}.png,m{0}.png", ",m.png"),
        ("image,mask\n", "{0}.png,m{0}.png", "x,y.png,m.png"),
        ("image,mask\n", "{0}.png,m{0}.png", '"x.png,m.png'),
        ("image,mask\n", "{0}.png,m{0}.png", "x.png,x.png"),
        ("image,mask\n", "{0}.png,m{0}.png", "Total,3"),
        ("image,mask,polarity\n", "{0}.png,m{0}.png,White", "x.png,m.png,blue"),
        ("", "{0}.png m{0}.png 1", "x.png"),
        ("", "{0}.png m{0}.png", "# x.png was lost"),
        ("", "{0}.png,m{0}.png,j.jpg", "x.png,1"),
    ],
)
@pytest.mark.parametrize("place", [0, 2])
def test_one_odd_row_costs_one_row(tmp_path, start, row, odd, place):
    rows = [row.format(index) for index in range(3)]
    (tmp_path / "m.txt").write_text(start + "\n".join([*rows[:place], odd, *rows[place:]]))
    dataset = open_dataset(tmp_path / "m.txt")
    assert [sample.mask for sample in dataset] == [f"{tmp_path}/m{i}.png" for i in range(3)]
    (excluded,) = dataset.excluded
    assert excluded.reason.startswith(f"line {place + 1 + bool(start)}: ")


def test_an_image_with_two_masks_is_left_out_and_a_repeat_counts_once(tmp_path):
    (tmp_path / "m.txt").write_text("a.jpg,1.png\nb.jpg,2.png\nb.jpg,3.png\n./a.jpg,1.png\n")
    dataset = open_dataset(tmp_path / "m.txt")
    assert [sample.image for sample in dataset] == [f"{tmp_path}/a.jpg"]
    assert [entry.path[-5:] for entry in dataset.excluded] == ["a.jpg", "b.jpg"]


def test_masks_decide_and_a_conflict_with_a_label_is_named(tmp_path, save):
    save(tmp_path / "m.png", MASK)
    save(tmp_path / "blank.png", 0 * MASK)
    rows = "a.png,m.png,0\nb.png,blank.png,0\nc.png,,fake\nd.png,m.png,2\ne.png,,0.0"
    (tmp_path / "m.csv").write_text(f"image,mask,label\n{rows}")
    dataset = open_dataset(tmp_path / "m.csv")
    assert {s.image[-5]: s.tampered for s in dataset} == {"a": 1, "b": 0, "d": 1, "e": 0}
    assert [entry.path[-5:] for entry in dataset.excluded] == ["c.png"]
    assert len(dataset.notes) == 1 and dataset.notes[0].endswith("line 2 (a.png)")


@pytest.mark.parametrize(
    ("image", "mask", "values", "row"),
    [
        (
            "DSO-1/splicing-01.png",
            "DSO-1-Fake-Images-Masks/splicing-01.png",
            255 - MASK,
            "{},{},j.jpg",
        ),
        (
            "DSO-1/splicing-01.png",
            "DSO-1-Fake-Images-Masks/splicing-01.png",
            255 - MASK,
            "splicing-01.png,splicing-01.png",
        ),
        ("probe/NC2016_0128.jpg", "reference/splice/mask/NC2016_3942.png", 255 - MASK, "{} {}"),
        ("probe/NC2016_0016.jpg", "mask/mani_NC2016_0940.png", 255 - MASK, "{} {}"),
        ("probe/NC2016_0016.jpg", "mask/mani_NC2016_0940.png", MASK, "{} {}"),
        ("4cam_splc/a.tif", "4cam_splc/edgemask/a_edgemask.jpg", COLOURS, "./{} ./{} 1"),
        ("4cam_splc/a.tif", "binary/a_edgemask.png", MASK, "./{} ./{} 1"),
    ],
)
def test_a_known_dataset_keeps_its_rule_through_any_list(tmp_path, save, image, mask, values, row):
    save(tmp_path / image, IMAGE)
    save(tmp_path / mask, values, quality=100, subsampling=0)
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/a.txt").write_text(row.format(image, mask))
    dataset = open_dataset(tmp_path / "lists/a.txt")
    np.testing.assert_array_equal(dataset[0].read()[1], TRUTH)
    assert not dataset.notes


def test_a_stated_polarity_stands(tmp_path):
    mask = "DSO-1-Fake-Images-Masks/splicing-01.png"
    (tmp_path / "m.csv").write_text(f"image,mask,polarity\na.png,{mask},white\nb.png,{mask},\n")
    assert [s.rule.split()[0] for s in open_dataset(tmp_path / "m.csv")] == ["white", "black"]


@pytest.mark.parametrize("name", [b"caf\xe9.png", b"a\\b.png", b"a\nb.png"])
def test_any_file_name_reads_back(tmp_path, save, name):
    samples = [Sample(str(save(tmp_path / os.fsdecode(name), IMAGE)), True)]
    write_manifest(tmp_path / "m.csv", samples)
    assert open_dataset(tmp_path / "m.csv", masks=False).samples == samples


def test_an_accent_finds_its_file_and_its_group_in_either_encoding(tmp_path, save):
    image = save(tmp_path / "\xe9.png", IMAGE)
    text = "image,mask,group\ne\u0301.png,,\xe9\nb.png,,e\u0301\n"
    (tmp_path / "m.csv").write_text(text, "utf-8")
    first, second = open_dataset(tmp_path / "m.csv")
    assert first.image == str(image) and first.group == second.group


def test_a_forgery_without_a_mask_in_a_list_of_fakes_is_not_authentic(tmp_path):
    (tmp_path / "VIPP_fake.txt").write_text("a.jpg,a.png\nb.jpg,None\n")
    dataset = open_dataset(tmp_path / "VIPP_fake.txt")
    assert (dataset.tampered, dataset.authentic, len(dataset.excluded)) == (1, 0, 1)
