import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

from mfcn_jax import InputError, Recipe, open_dataset
from mfcn_jax.datasets.identity import families
from mfcn_jax.datasets.samples import Sample
from mfcn_jax.datasets.seen import count_seen, merged, seen_in, unknown_past
from mfcn_jax.datasets.splits import held_out_hosts
from mfcn_jax.training import sources, split


def image(name, content, group=None):
    return Sample(f"/{name}.png", True, "/mask.png", group=group), str(content)


@given(st.lists(st.sets(st.integers(0, 25), max_size=3), min_size=1, max_size=30))
def test_families_are_connected_components(keys):
    linked = np.array([[bool(a & b) for a in keys] for b in keys])
    labels = connected_components(linked)[1].tolist()
    assert families(keys) == [labels.index(label) for label in labels]


@given(
    st.lists(
        st.tuples(st.integers(0, 40), st.none() | st.sampled_from("abcdef")),
        min_size=2,
        max_size=60,
    )
)
def test_no_picture_or_host_is_on_both_sides(rows):
    known = [image(index, *row) for index, row in enumerate(rows)]
    held = split.by_content(known, len(known), [], 0.3, None)
    assert sum(held) <= 0.3 * len(rows) + 0.5
    for a, b in itertools.combinations(range(len(rows)), 2):
        if rows[a][0] == rows[b][0] or (rows[a][1] and rows[a][1] == rows[b][1]):
            assert held[a] == held[b]


def test_a_split_keeps_hosts_whole_and_holds_both_classes():
    hosts = [i // 3 for i in range(90)] + list(range(60))
    held = held_out_hosts([str(host) for host in hosts], [True] * 90 + [False] * 60, 0.2)
    assert sum(int(host) < 30 for host in held) == 6 and len(held) == 12


def test_a_validation_set_takes_its_copies_and_hosts_but_not_its_namesakes():
    known = [image("a", 1), image("b", 2, "host"), image("c", 3), image("d", 4)]
    given_set = [image("copy", 1), image("other", 8, "host"), image("c", 9)]
    assert split.by_content(known, 4, given_set, 0.5, None) == [True, True, False, False]


def test_what_the_starting_model_trained_on_is_not_held_out():
    known = [image(index, index) for index in range(40)]
    held = split.by_content(known, 40, [], 0.25, seen_in(known[:20]))
    assert not any(held[:20]) and sum(held) == 10


def test_a_copy_of_the_training_set_is_no_validation_set(splices, tmp_path, save):
    dataset = open_dataset(splices)
    for sample in dataset.samples[:23]:  # The same pixels, in other files.
        pixels, mask = sample.read()
        save(tmp_path / f"images/{hash(sample.image)}.bmp", pixels)
        save(tmp_path / f"masks/{hash(sample.image)}.png", mask)
    prepared = sources.Prepared.of([dataset], [], [open_dataset(tmp_path)])
    with pytest.raises(InputError, match="not also in the validation set"):
        sources.divide(Recipe(), prepared, prepared.held_out(0.1, None), None)
    # A split that was stored with the leak keeps its training images, and validates on none.
    assert sources.divide(Recipe(), prepared, [0, 1], None).validation == [
        known
        for known in prepared.validation[0].known
        if known[1] in prepared.data[0].pixel_digests[:2]
    ]


def test_what_a_model_has_seen_is_counted_by_content_with_its_parents():
    parent, child = seen_in([image("a", 1, "host")], [image("v", 5)]), seen_in([image("b", 2)])
    test = [image("x", 1), image("y", 2), image("z", 3, "host"), image("b", 4), image("w", 5)]
    assert count_seen(merged(child, parent), test) == {"images": 2, "same_host": 3, "validation": 1}
    unsure = merged(child, unknown_past())
    assert count_seen(unsure, test) == {
        "images": 1,
        "same_host": 1,
        "validation": 0,
        "complete": False,
    }
    assert count_seen(unsure, test[2:]) is None and count_seen(None, test) is None
