import pickle
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compare_backend.model.frozen import Frozen


class Ours(Frozen):
    limit: ClassVar[int] = 3
    first: int
    second: int = 2
    hidden: list = field(default_factory=list, repr=False, compare=False)

    @cached_property
    def total(self):
        return self.first + self.second


@dataclass(frozen=True)
class Standard:
    limit: ClassVar[int] = 3
    first: int
    second: int = 2
    hidden: list = field(default_factory=list, repr=False, compare=False)


def made(kind, call):
    try:
        return kind(*call[0], **call[1])
    except TypeError:
        return None


SMALL = st.integers(0, 2)
CALLS = st.tuples(
    st.lists(SMALL, max_size=4),
    st.dictionaries(st.sampled_from(["first", "second", "hidden", "limit"]), SMALL, max_size=2),
)


@given(CALLS, CALLS)
def test_it_takes_shows_and_compares_values_as_the_standard_decorator_does(call, other):
    ours, standard = made(Ours, call), made(Standard, call)
    assert (ours is None) == (standard is None)
    if ours:
        assert asdict(ours) == asdict(standard)
        assert repr(ours) == repr(standard).replace("Standard", "Ours")
        assert hash(ours) == hash(standard)
        assert (ours == made(Ours, other)) == (standard == made(Standard, other))
        assert ours != standard


def test_a_value_cannot_change_and_shares_nothing_with_its_copies():
    value = Ours(1)
    with pytest.raises(FrozenInstanceError):
        value.first = 5
    with pytest.raises(FrozenInstanceError):
        del value.first
    assert value.hidden is not Ours(1).hidden
    assert (value.total, replace(value, first=5).total) == (3, 7)
    assert pickle.loads(pickle.dumps(value)) == Ours(1, 2)
