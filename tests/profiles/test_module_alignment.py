"""Modules pair by class, order and shapes. Each test module is known by its duration."""

from hypothesis import given
from hypothesis import strategies as st

from compare_interface import compare
from tests.models import run_of


def pairs(base, comparison, folder, **options):
    paths = run_of(base, folder / "a.json", [1]), run_of(comparison, folder / "b.json", [1])
    table = compare(*paths, enable_operator_compare=True, **options).tables["ModuleCompareStatistic"]
    rows = table[table["Operator Name"] == "[ TOTAL ]"]
    sides = (rows[f"{side} Device Self Time(ms)"].mul(1000).round().tolist() for side in ("Base", "Comparison"))
    return list(zip(*sides, strict=True))


def test_an_inserted_module_is_told_from_its_siblings_by_its_shapes(tmp_path):
    base = ("Net", 1, ("Linear/8", 2), ("Linear/16", 3), ("Linear/32", 4))
    comparison = ("Net", 1, ("Linear/8", 2), ("Linear/99", 9), ("Linear/16", 3), ("Linear/32", 4))
    assert pairs(base, comparison, tmp_path) == [(1, 1), (2, 2), (0, 9), (3, 3), (4, 4)]
    assert pairs(comparison, base, tmp_path) == [(1, 1), (2, 2), (9, 0), (3, 3), (4, 4)]


def test_among_look_alikes_a_changed_block_is_still_told_by_its_shapes(tmp_path):
    norms = [("Norm", 2), ("Norm", 3)]
    base = ("Net", 1, *norms, ("Block/8", 4, ("Linear", 5)))
    comparison = ("Net", 1, *norms, ("Block/99", 9, ("Gate", 8)), ("Block/8", 4, ("Gate", 7)))
    assert {(4, 4), (0, 9)} <= set(pairs(base, comparison, tmp_path))


def test_of_equal_blocks_the_last_is_the_new_one(tmp_path):
    base = ("Net", 1, ("Block", 2), ("Block", 3))
    assert pairs(base, (*base, ("Block", 4)), tmp_path) == [(1, 1), (2, 2), (3, 3), (0, 4)]


def test_a_changed_block_keeps_its_place_among_equal_ones(tmp_path):
    base = ("Net", 1, ("Block", 2, ("Linear", 5)), ("Block", 3, ("Linear", 6)))
    comparison = ("Net", 1, ("Block", 2, ("Linear", 5), ("Gate", 9)), ("Block", 3, ("Linear", 6)))
    assert pairs(base, comparison, tmp_path) == [(1, 1), (2, 2), (5, 5), (0, 9), (3, 3), (6, 6)]


def test_a_wrapper_on_one_side_does_not_unpair_the_model(tmp_path):
    net = ("Net", 1, ("Linear", 2))
    wrapped = ("OptimizedModule", 8, ("DistributedDataParallel", 9, net))
    assert pairs(net, wrapped, tmp_path) == [(0, 8), (0, 9), (1, 1), (2, 2)]
    assert pairs(wrapped, net, tmp_path) == [(8, 0), (9, 0), (1, 1), (2, 2)]


def test_wrappers_around_every_block(tmp_path):
    blocks = [("Block", 2, ("Linear", 3)), ("Block", 4, ("Linear", 5))]
    wrapped = [("CheckpointWrapper", 9, block) for block in blocks]
    expected = [(1, 1), (0, 9), (2, 2), (3, 3), (0, 9), (4, 4), (5, 5)]
    assert pairs(("Net", 1, *blocks), ("Net", 1, *wrapped), tmp_path) == expected


def test_a_module_of_another_class_in_the_same_role_pairs(tmp_path):
    base = ("Net", 1, ("LayerNorm", 2), ("Mixer", 3, ("Linear", 4), ("Linear", 5)), ("Dropout", 6))
    comparison = ("Net", 1, ("FusedRMSNorm", 2), ("Blender", 3, ("Linear", 4), ("Linear", 5)), ("Gate", 7))
    assert sorted(pairs(base, comparison, tmp_path)) == [(0, 7), (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 0)]


def test_the_name_map_pairs_classes(tmp_path):
    base, comparison = ("Net", 1, ("Dropout", 6)), ("Net", 1, ("Gate", 7))
    assert pairs(base, comparison, tmp_path, op_name_map={"Dropout": "Gate"}) == [(1, 1), (6, 7)]


def test_modules_that_changed_order_still_pair(tmp_path):
    base, comparison = ("Net", 1, ("Norm", 2), ("Attention", 3)), ("Net", 1, ("Attention", 3), ("Norm", 2))
    assert pairs(base, comparison, tmp_path) == [(1, 1), (2, 2), (3, 3)]


def test_siblings_of_one_class_that_changed_order_pair_by_shapes(tmp_path):
    base, comparison = ("Net", 1, ("Linear/8", 2), ("Linear/16", 3)), ("Net", 1, ("Linear/16", 3), ("Linear/8", 2))
    assert pairs(base, comparison, tmp_path) == [(1, 1), (2, 2), (3, 3)]


def test_one_sibling_added_and_another_removed(tmp_path):
    kept = ("Linear/8", 2), ("Linear/16", 3)
    found = pairs(("Net", 1, *kept, ("Linear/32", 4)), ("Net", 1, ("Linear/99", 9), *kept), tmp_path)
    assert found == [(1, 1), (0, 9), (2, 2), (3, 3), (4, 0)]


def test_a_wider_model_pairs_by_place_though_a_shape_recurs(tmp_path):
    base, comparison = ("Net", 1, ("ReLU/8", 2), ("ReLU/16", 3)), ("Net", 1, ("ReLU/16", 2), ("ReLU/32", 3))
    assert pairs(base, comparison, tmp_path) == [(1, 1), (2, 2), (3, 3)]


def test_wrapping_or_replacing_the_first_block_does_not_shift_the_others(tmp_path):
    first, second = ("Block", 2, ("Norm", 3), ("Linear", 4)), ("Block", 5, ("Norm", 6), ("Linear", 7))
    same = [(n, n) for n in range(1, 8)]
    assert sorted(pairs(("Net", 1, first, second), ("Net", 1, ("Wrapper", 9, first), second), tmp_path)) == [
        (0, 9),
        *same,
    ]
    assert pairs(("Net", 1, first, second), ("Net", 1, ("Stage", *first[1:]), second), tmp_path) == same


CLASSES = st.sampled_from(["Net", "Block", "Linear/4", "Linear/8", "FusedLinear", "Wrapper"])
MODELS = st.recursive(
    st.tuples(CLASSES, st.integers(1, 99)),
    lambda inner: st.builds(
        lambda head, rest: (*head, *rest), st.tuples(CLASSES, st.integers(1, 99)), st.lists(inner, max_size=3)
    ),
    max_leaves=10,
)


def durations(model):
    return [model[1], *(duration for child in model[2:] for duration in durations(child))]


@given(MODELS, MODELS)
def test_every_module_of_either_run_is_in_exactly_one_row(tmp_path_factory, base, comparison):
    found = pairs(base, comparison, tmp_path_factory.mktemp("models"))
    for side, model in enumerate((base, comparison)):
        assert sorted(row[side] for row in found if row[side]) == sorted(durations(model))


@given(MODELS, MODELS)
def test_swapping_the_runs_pairs_the_same_modules(tmp_path_factory, base, comparison):
    forth, back = (pairs(*runs, tmp_path_factory.mktemp("models")) for runs in ((base, comparison), (comparison, base)))
    assert sorted(forth) == sorted(row[::-1] for row in back)
