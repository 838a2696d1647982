"""A value must convert alike whatever shares its piece, since the two ends of a flow often lie in different pieces."""

from hypothesis import example, given
from hypothesis import strategies as st

from compare_backend.parsers.chrome.values import exact_times, integers

EPOCH_NS = st.integers(10**18, 4 * 10**18 - 1)


@given(st.integers(-(2**63), 2**63 - 1))
@example(-(2**63))
@example(2**63 - 1)
def test_an_id_in_text_that_fits_64_bits_is_that_number(number):
    for neighbour in ("7", 7, None, "x", str(2**70)):
        assert integers([str(number), neighbour])[0] == number


@given(st.integers(2**63, 2**80))
def test_an_overlong_id_is_the_same_beside_any_other(number):
    forms = [integers([own, neighbour])[0] for own in (number, str(number)) for neighbour in ("7", 7, None, "x")]
    assert len(set(forms)) == 1
    assert forms[0] != integers([str(number + 1)])[0]


@given(st.lists(EPOCH_NS, min_size=1))
def test_epoch_times_in_text_keep_every_nanosecond(times):
    stamps = [f"{time // 1000}.{time % 1000:03}" for time in times]
    assert exact_times(stamps).tolist() == times
    assert exact_times([*stamps, 5, "6.5"]).tolist() == [*times, 5000, 6500]
