import json
import shutil

import numpy as np
import pytest

from mfcn_jax import open_dataset


def test_audit_finds_each_fault(mfcn, tmp_path, splices, save, photos):
    first = shutil.copytree(splices, tmp_path / "first")
    shutil.copy(first / "authentic/a23.png", first / "authentic/twin.png")
    (first / "images/s1.png").write_bytes((first / "images/s1.png").read_bytes()[:300])
    save(first / "masks/s2.png", np.zeros((72, 80), np.uint8))
    save(first / "authentic/temple.png", photos[0])
    pasted = photos[0].copy()
    pasted[:90, :90] = 0
    save(tmp_path / "second/tampered/other.jpg", pasted, quality=80)
    for index in range(6):
        save(tmp_path / f"second/tampered/{index}.jpg", photos[1][index * 60 :][:60])
        save(tmp_path / f"second/authentic/{index}.tif", photos[1][:, index * 60 :][:, :60])
    result = json.loads(mfcn("data", "audit", first, tmp_path / "second", "--json", status=1).out)
    assert (result["tampered"], result["authentic"]) == (29, 20)
    assert [entry["path"] for entry in result["excluded"]] == [str(first / "images/s1.png")]
    assert result["empty_masks"] == [str(first / "images/s2.png")]
    assert result["duplicates"] == [[str(first / "authentic" / n) for n in ("a23.png", "twin.png")]]
    assert result["shared_hosts"] == [
        [str(first / "authentic/temple.png"), str(tmp_path / "second/tampered/other.jpg")]
    ]
    assert [d["header_only"]["gives_label_away"] for d in result["datasets"]] == [False, True]
    assert "strict" in mfcn("data", "audit", first, "--strict", status=2).err


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_a_mask_is_derived_from_the_host(mfcn, tmp_path, save):
    from mfcn_jax.workflows.demo import splice

    host, forged, mask = splice()
    save(tmp_path / "Au/Au_arc_0001.jpg", host, quality=85)
    save(tmp_path / "Sp/Sp_D_NNN_A_pla0002_arc0001_0001.jpg", forged, quality=92)
    mfcn("data", "masks", tmp_path, "--out", tmp_path / "derived")
    derived = open_dataset(tmp_path / "derived")[0]
    assert derived.group == "arc0001" and iou(derived.read()[1], mask) > 0.9


@pytest.mark.slow
def test_derived_masks_agree_with_the_published_ones(mfcn, real_data, tmp_path):
    mfcn("data", "masks", real_data / "CASIA1", "--out", tmp_path)
    published = {
        sample.image: sample for sample in open_dataset(real_data / "CASIA1") if sample.mask
    }
    derived = [s for s in open_dataset(tmp_path) if s.image in published]
    scores = [iou(s.read()[1], published[s.image].read()[1]) for s in derived]
    print(len(scores), "masks, median IoU", np.median(scores))
    assert len(scores) > 900 and np.median(scores) >= 0.93
