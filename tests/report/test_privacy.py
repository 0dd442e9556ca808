import pytest

from mfcn_jax.report.privacy import labels, without_folders


@pytest.mark.parametrize(
    ("text", "known", "expected"),
    [
        ("/home/ann b/x.png is cut", [], "x.png is cut"),
        ("the mask gs://bucket/ann/m.png: cut", [], "the mask m.png: cut"),
        ("see '/a: b/masks/m.png'", ["/a: b/images/x.png"], "see 'masks/m.png'"),
        ("its map, maps/x.png, holds 0/1 or 0/255", ["/maps2/x.png"], None),
    ],
)
def test_absolute_paths_are_cut_and_other_slashes_stay(text, known, expected):
    assert without_folders(text, known) == (expected or text)


def test_labels_are_as_short_as_tells_them_apart():
    given = ["/home/ann/a/model", "/srv/b/model", "/home/ann/run/checkpoints/20", "shipped"]
    assert labels(given) == ["a/model", "b/model", "run/checkpoints/20", "shipped"]
