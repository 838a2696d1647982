"""Which collectives of different ranks are one. Times are in any unit."""

import numpy as np
import pytest

from compare_backend.profiles.building.collectives import RankCollectives, split_of, with_transfers
from compare_backend.profiles.collective_matching import Matching
from compare_backend.profiles.profile import Collectives, StepTimes

NAMES = ["", "allreduce", "allgather", "alltoall", "send", "receive", "tp0", "tp1"]


def rank(duration, kinds="allreduce", group="", first_step=1, **columns):
    kinds = [NAMES.index(kind) for kind in kinds.split()]
    columns = {"step": 0, "collective": kinds, "group": NAMES.index(group)} | columns
    steps = StepTimes.of(2, number=[first_step, first_step + 1])
    return RankCollectives(Collectives.of(len(duration), duration=duration, **columns), NAMES, steps)


def transfers(*ranks):
    matching = Matching()
    numbers = [matching.add(one) for one in ranks]
    return [matching.transfers(one, own).tolist() for one, own in zip(ranks, numbers, strict=True)]


def test_ranks_that_launch_the_same_match_by_place_whatever_their_clocks():
    ranks = rank([9, 2], end=[10, 20]), rank([4, 7], end=[5010, 5020]), rank([5, 3], end=[20, 30])
    assert transfers(*ranks) == [[4, 2]] * 3


def test_steps_meet_by_number():
    assert transfers(rank([9, 8], step=[0, 1]), rank([5, 1], step=[0, 1], first_step=2)) == [[-1, 5], [5, -1]]


def test_serials_match_though_one_rank_began_later():
    assert transfers(rank([9, 8], serial=[3, 4]), rank([5, 1], serial=[4, 5])) == [[-1, 5], [5, -1]]


def test_groups_are_kept_apart():
    ranks = rank([9], group="tp0"), rank([7], group="tp0"), rank([2], group="tp1"), rank([3], group="tp1")
    assert transfers(*ranks) == [[7], [7], [2], [2]]


def test_after_a_lost_collective_only_those_that_end_together_match():
    whole = rank([100, 300, 200], end=[1000, 2000, 3000])
    assert transfers(whole, rank([50, 400], end=[2001, 3500])) == [[-1, 50, -1], [50, -1]]


def test_sizes_must_agree_except_in_an_all_to_all():
    assert transfers(rank([90], size=8, end=100), rank([50], size=16, end=100)) == [[-1], [-1]]
    assert transfers(rank([90], "alltoall", size=8), rank([50], "alltoall", size=16)) == [[50], [50]]


def test_a_send_meets_the_receive_that_ends_with_it():
    sender, receiver = rank([20, 30], "send", end=[500, 900]), rank([400, 10], "receive", end=[501, 2000])
    assert transfers(sender, receiver) == [[20, -1], [20, -1]]


def test_the_vendors_figures_stay():
    assert transfers(rank([9], wait=1, transfer=2), rank([5], wait=0, transfer=2)) == [[-1], [-1]]


def test_bandwidth_is_of_the_calls_whose_transfer_is_known():
    calls = rank([300, 100], size=[4000, 8000]).calls
    split = split_of(with_transfers(calls, np.array([200, -1])))
    assert vars(split) == pytest.approx({"wait": 100, "transfer": 200, "size": 6000, "bandwidth": 20, "rest": 100})
    assert np.isnan([split_of(calls).wait, split_of(calls).bandwidth]).all()
