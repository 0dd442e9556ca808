import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfcn_jax import InputError, open_dataset
from mfcn_jax.datasets.casia import _describe
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.storage import paths
from mfcn_jax.storage.folder import claim
from mfcn_jax.storage.output import encode_png, unique_stems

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


@given(st.lists(st.from_regex(r"(/[aA_]{1,2}){1,3}\.(png|jpg)", fullmatch=True), unique=True))
def test_different_inputs_never_share_an_output(files):
    assert len({name.casefold() for name in unique_stems(files)}) == len(files)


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


def test_every_folder_is_used_or_named(tmp_path, save, capsys):
    for name in "spliced/a", "forged/a", "forged/b", "real/c", "authentic/d", "more/e", "loose":
        save(tmp_path / f"{name}.png", IMAGE)
    for name in "spliced/a", "forged/a", "forged/b":
        save(tmp_path / f"masks/{name}.png", MASK)
    (tmp_path / "forged/raw.dng").write_text("raw")
    for masks in True, False:
        dataset = open_dataset(tmp_path, masks=masks)
        assert (dataset.tampered, dataset.authentic) == (3, 2)
        assert names(dataset.excluded) == ["loose.png", "more"]
        assert "forged/raw.dng" in capsys.readouterr().err
    assert all(s.mask.endswith(s.image.removeprefix(str(tmp_path))) for s in dataset if s.tampered)


def test_masks_that_look_inverted_are_named_and_can_be_turned(tmp_path, save):
    centred = np.pad(np.full((2, 3), 255, np.uint8), [(3, 3), (4, 5)])
    large = np.pad(np.full((6, 10), 255, np.uint8), 1)
    for index in range(5):
        for name, mask in ("inverted", 255 - centred), ("large", large):
            save(tmp_path / name / f"images/{index}.png", IMAGE)
            save(tmp_path / name / f"masks/{index}.png", mask)
    (note,) = open_dataset(tmp_path / "inverted").notes
    assert "look inverted" in note and "#black" in note
    turned = open_dataset(tmp_path / "inverted#black")
    np.testing.assert_array_equal(turned[0].read()[1], centred > 0)
    assert not turned.notes and not open_dataset(tmp_path / "large").notes


def test_predictions_are_never_truth(tmp_path, save):
    save(tmp_path / "images/a.png", IMAGE)
    with claim(tmp_path, "locate") as folder:
        folder.write("masks/a.png", encode_png(MASK))
    (tmp_path / "list.csv").write_text("image,mask\nimages/a.png,masks/a.png\n")
    for path in tmp_path, tmp_path / "list.csv":
        with pytest.raises(InputError, match="predictions are not ground truth"):
            open_dataset(path)
    save(tmp_path / "Gt/a.png", MASK)
    dataset = open_dataset(tmp_path)
    assert dataset[0].mask.endswith("Gt/a.png") and names(dataset.excluded) == ["masks"]


def test_a_stamp_changes_with_either_file(tmp_path, save):
    image, mask = save(tmp_path / "a.png", IMAGE), save(tmp_path / "m.png", MASK)
    sample = Sample(str(image), True, str(mask))
    assert (sample.image_bytes(), sample.mask_bytes()) == (image.read_bytes(), mask.read_bytes())
    stamps = [sample.stamp(), sample.stamp()]
    for path in image, mask:
        path.write_bytes(path.read_bytes() + b"0")
        stamps.append(sample.stamp())
    assert stamps[0] == stamps[1] and len(set(stamps)) == 3


def test_an_unneeded_folder_that_cannot_be_listed_is_only_named(tmp_path, save, monkeypatch):
    save(tmp_path / "authentic/a.png", IMAGE)
    (tmp_path / "lost+found").mkdir()
    listing = paths.listing

    def guarded(folder):
        if folder.endswith("lost+found"):
            raise PermissionError(13, "Permission denied", folder)
        return listing(folder)

    monkeypatch.setattr(paths, "listing", guarded)
    dataset = open_dataset(tmp_path)
    assert len(dataset) == 1 and "lost+found cannot be listed" in dataset.notes[0]
