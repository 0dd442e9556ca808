import threading

import pytest

from mfcn_jax import InputError
from mfcn_jax.parallel import attempt_each, pixel_budget


@pytest.mark.parametrize("sizes_known", [False, True])
def test_the_pixels_in_flight_stay_within_the_budget(monkeypatch, sizes_known):
    from concurrent.futures import ThreadPoolExecutor

    sizes = [int(share * pixel_budget()) for share in (0.3, 0.3, 0.3, 0.3, 2, 0.1, 0.6, 0.6)]
    submit, started = ThreadPoolExecutor.submit, []

    def counted(pool, function, item):
        started.append((pool, item))
        return submit(pool, function, item)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", counted)
    in_flight = []
    for index, result in attempt_each(str, range(8), 8, sizes.__getitem__, sizes_known):
        working = started[-1][0]
        in_flight.append([item for pool, item in started if pool is working and item >= index])
        assert result == str(index)
    assert in_flight == [[0, 1, 2], [1, 2, 3], [2, 3], [3], [4], [5, 6], [6], [7]]


def test_a_bad_item_costs_only_itself_and_other_errors_are_raised():
    def invert(number):
        if number < 0:
            raise InputError("negative")
        return 1 / number

    assert [str(r) for _, r in attempt_each(invert, [1, -1, 2])] == ["1.0", "negative", "0.5"]
    with pytest.raises(ZeroDivisionError):
        list(attempt_each(invert, [1, 0]))


def test_closing_on_another_thread_does_not_wait_for_running_items():
    release = threading.Event()
    results = attempt_each(lambda item: item and release.wait(20), range(4), 2)
    assert next(results) == (0, 0)
    (closer := threading.Thread(target=results.close)).start()
    closer.join(10)
    assert not closer.is_alive()
    release.set()
