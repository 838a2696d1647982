"""FLOPs from what the profiler records, against torch's own counter."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compare_backend.parsers.shapes import parse_scalars
from compare_backend.profiles.building.operator_formulas import Arguments, problem_of
from compare_interface import analyze

torch = pytest.importorskip("torch")
aten = torch.ops.aten
sizes, small = st.integers(1, 300), st.integers(1, 3)
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def tensor(*shape):
    return torch.empty(shape, device="meta")


def counted(operator, *arguments):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        result = operator(*arguments)
    return counter.get_total_flops(), result


def ours(name, *arguments):
    dims = tuple(tuple(value.shape) if torch.is_tensor(value) else () for value in arguments)
    scalars = parse_scalars(str(["" if value is None or torch.is_tensor(value) else str(value) for value in arguments]))
    return problem_of(f"aten::{name}", Arguments(dims, tuple("float32" * bool(shape) for shape in dims), (), scalars))


@quick
@given(sizes, sizes, sizes, sizes)
def test_matmuls(batch, m, n, k):
    left, right, lefts, rights = tensor(m, k), tensor(k, n), tensor(batch, m, k), tensor(batch, k, n)
    for name, *arguments in [
        ("mm", left, right),
        ("addmm", tensor(n), left, right),
        ("bmm", lefts, rights),
        ("baddbmm", tensor(batch, m, n), lefts, rights),
        ("matmul", lefts, right),
    ]:
        flops, result = counted(getattr(aten, name), *arguments)
        assert ours(name, *arguments)[1:] == (flops, 4 * sum(value.numel() for value in [*arguments, result]))


axes = st.tuples(st.integers(9, 20), small, small, st.integers(0, 2), small)  # side, taps, stride, padding, dilation


@quick
@given(st.lists(axes, min_size=1, max_size=3), small, small, small, small, st.booleans(), st.integers(1, 3))
def test_convolutions(shape, batch, groups, inputs, outputs, transposed, wanted):
    sides, taps, stride, padding, dilation = map(list, zip(*shape, strict=True))
    source = tensor(batch, inputs * groups, *sides)
    weight = tensor(inputs * groups, outputs, *taps) if transposed else tensor(outputs * groups, inputs, *taps)
    rest = stride, padding, dilation, transposed, [(step - 1) * transposed for step in stride], groups
    flops, result = counted(aten.convolution, source, weight, None, *rest)
    problem = ours("convolution", source, weight, None, *rest)
    assert (problem.flops, problem.size[1]) == (flops, tuple(result.shape))

    def backward(*mask):
        return result, source, weight, [0], *rest, [*mask, False]

    of_input, of_weight = (counted(aten.convolution_backward, *backward(one, not one))[0] for one in (True, False))
    mask = bool(wanted & 1), bool(wanted & 2)
    # torch counts a grouped convolution's weight gradient once for each group.
    assert ours("convolution_backward", *backward(*mask)).flops == mask[0] * of_input + mask[1] * of_weight / groups


@quick
@given(small, small, sizes, st.none() | sizes, sizes, sizes, st.booleans())
def test_attention(batch, heads, queries, keys, depth, value_depth, causal):
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    keys = keys or queries
    shapes = [(batch, heads, *last) for last in ((queries, depth), (keys, depth), (keys, value_depth))]
    gradient, inputs = (batch, heads, queries, value_depth), [tensor(*shape) for shape in shapes]
    share = 0.5 if causal and queries == keys else 1  # torch ignores causality
    forward = ours("_scaled_dot_product_efficient_attention", *inputs, None, True, 0.0, causal)
    assert forward.flops == share * sdpa_flop_count(*shapes)
    backward = ours("_scaled_dot_product_flash_attention_backward", tensor(*gradient), *inputs, *[None] * 7, causal)
    assert backward.flops == share * sdpa_backward_flop_count(gradient, *shapes)


def test_what_the_profiler_really_records_gives_the_counters_total(tmp_path):
    layers = torch.nn.Conv2d(3, 8, 3, stride=2, padding=1), torch.nn.Flatten(), torch.nn.Linear(8 * 6 * 6, 5)

    def step():
        torch.nn.Sequential(*layers)(torch.ones(2, 3, 12, 12)).sum().backward()

    with torch.profiler.profile(record_shapes=True) as profiler:
        step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    rows = analyze(tmp_path / "trace.json").tables["OperatorEfficiency"]
    assert (rows["TFLOP/s"] * rows["Duration(us)"] * rows["Calls"]).sum() * 1e6 == pytest.approx(counted(step)[0])


def test_bytes_skip_repeated_dimensions_and_an_out_argument():
    dims, strides = ((8, 100), (8, 100), (8, 100)), ((100, 1), (0, 1), (100, 1))
    call = Arguments(dims, ("float32", "bfloat16", "float32"), strides, ())
    assert problem_of("aten::mul", call).bytes == 800 * 4 + 100 * 2 + 800 * 4


@pytest.mark.parametrize(
    ("name", "dims"),
    [
        ("mm", ((2, 3), (4, 5))),
        ("mm", ((2, 3),)),
        ("mm", ((-1, 3), (3, 5))),
        ("addmm", ()),
        ("convolution", ((1, 3, 8, 8), (4, 3, 3, 3))),  # no stride was recorded
        ("_scaled_dot_product_flash_attention", ((1, 2, 8, 4),) * 3),  # nor whether it is causal
        ("unheard_of", ((2, 3), (3, 5))),
    ],
)
def test_an_incomplete_or_odd_record_has_no_flops(name, dims):
    assert problem_of(f"aten::{name}", Arguments(dims, ("float32",) * len(dims), (), ())).flops == 0


def test_a_bare_number_keeps_its_place_among_the_arguments():
    assert parse_scalars("['', 1024, '[2, 2]', 'True', 1]") == (None, 1024, (2, 2), True, 1)
