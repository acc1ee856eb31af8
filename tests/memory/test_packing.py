import itertools
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbpasses as nbp
from nbpasses.memory.packing.greedy import pack_greedily
from nbpasses.memory.packing.offsets import live_bound, pack
from nbpasses.memory.packing.problem import Problem


def checked_arena(buffers, offsets, alignment=1):
    """The arena's size, once every pair of buffers is shown to be apart in time or in space."""
    assert len(offsets) == len(buffers)
    assert all(type(offset) is int and offset >= 0 for offset in offsets)
    assert all(offset % alignment == 0 for offset in offsets)
    live, arena = [], 0
    for (lower, upper, size), offset in sorted(zip(buffers, offsets, strict=True)):
        if size and lower < upper:
            live = [other for other in live if other[0] > lower]
            assert all(top <= offset or offset + size <= bottom for _, bottom, top in live)
            live.append((upper, offset, offset + size))
            arena = max(arena, offset + size)
    return arena


def packed_arena(buffers, alignment=1):
    return checked_arena(buffers, pack(buffers, alignment), alignment)


def network(seed, ops):
    """A chain with residuals and a few long skips."""
    rng = random.Random(seed)
    lifetimes = rng.choices([2, 3, 5, 30], weights=[75, 12, 10, 3], k=ops)
    return [
        (step, step + lifetime, 1024 * rng.choice([1, 2, 3, 4, 6, 12, 16, 24, 64]))
        for step, lifetime in enumerate(lifetimes)
    ]


def jigsaw(seed, pieces):
    """A 1000 by 1000 square cut into rectangles, so that a perfect packing exists."""
    rng = random.Random(seed)
    buffers = [(0, 1000, 1000)]
    while len(buffers) < pieces:
        buffers.sort(key=lambda piece: (piece[1] - piece[0]) * piece[2])
        lower, upper, size = buffers.pop()
        if rng.random() < 0.5:
            cut = rng.randint(lower, upper)
            buffers += [(lower, cut, size), (cut, upper, size)]
        else:
            cut = rng.randint(0, size)
            buffers += [(lower, upper, cut), (lower, upper, size - cut)]
    return buffers


def least_arena(buffers):
    """The optimum, by dropping the buffers onto one another in every order."""

    def height(order):
        skyline = [0] * max(upper for _, upper, _ in buffers)
        for lower, upper, size in order:
            skyline[lower:upper] = [max(skyline[lower:upper]) + size] * (upper - lower)
        return max(skyline)

    return min(map(height, itertools.permutations(buffers)))


any_buffer = st.builds(
    lambda lower, length, size: (lower, lower + length, size),
    st.integers(-5, 20),
    st.integers(0, 12),
    st.integers(0, 300) | st.integers(0, 2**70),
)


@given(st.lists(any_buffer, max_size=25), st.sampled_from([1, 3, 64]))
def test_any_buffers_are_kept_apart(buffers, alignment):
    bound = max(
        sum(size for lower, upper, size in buffers if lower <= time < upper)
        for time in range(-5, 21)
    )
    assert live_bound(buffers) == bound
    assert packed_arena(buffers, alignment) >= bound


def test_the_overlap_check_can_fail():
    with pytest.raises(AssertionError):
        checked_arena([(0, 2, 8), (1, 3, 8)], [0, 7])


def test_a_buffer_takes_the_place_of_one_that_ends_as_it_starts():
    assert pack([(0, 1, 100), (1, 2, 100)]) == [0, 0]


def test_alignment_rounds_sizes_up():
    buffers = [(0, 1, 1), (0, 1, 1)]
    assert sorted(pack(buffers)) == [0, 64]
    assert (live_bound(buffers), live_bound(buffers, alignment=64)) == (2, 128)


def test_arrays_generators_and_nothing_are_accepted():
    buffers = network(0, 20)
    assert pack(np.array(buffers)) == pack(iter(buffers)) == pack(buffers)
    assert (pack([]), live_bound([])) == ([], 0)


def test_networks_nearly_always_meet_the_bound():
    networks = [network(seed, 150) for seed in range(50)]
    ratios = [packed_arena(buffers, 64) / live_bound(buffers) for buffers in networks]
    assert ratios.count(1) >= 48
    assert max(ratios) < 1.05


def test_search_finds_perfect_packings_that_greed_misses():
    missed = 0
    for seed in range(12):
        buffers = jigsaw(seed, 40)
        problem = Problem.of(buffers, 1)
        if problem.height(pack_greedily(problem)) > 1050:
            missed += 1
            assert packed_arena(buffers) == 1000
            assert pack(buffers, 1) == pack(buffers, 1)
    assert missed


def test_the_optimum_is_found_where_the_bound_is_out_of_reach():
    early = [(0, 2, 2), (0, 1, 3), (1, 4, 2), (1, 3, 1)]
    buffers = [*early, (2, 4, 1), (2, 3, 1), (3, 5, 2), (4, 5, 3)]
    assert packed_arena(buffers) == least_arena(buffers) > live_bound(buffers)


def test_a_long_network_stays_near_the_bound():
    buffers = network(0, 20_000)
    assert packed_arena(buffers, 64) <= 1.02 * live_bound(buffers)


def test_many_buffers_that_live_together_are_stacked():
    count = 5000
    assert sorted(pack([(i, count, 64) for i in range(count)])) == list(range(0, 64 * count, 64))


@pytest.mark.parametrize(
    ("buffers", "alignment", "message"),
    [
        ([(0, 1, 8), (3, 2, 8)], 64, "buffer 1 ends at 2, before it starts at 3"),
        ([(0, 1, -8)], 64, "buffer 0 has size -8"),
        ([(0, 1, 8.5)], 64, "three integers"),
        ([("0", "1", "8")], 64, "three integers"),
        ([(7, 0, 1, 8)], 64, "three integers"),
        ((0, 1, 8), 64, "three integers"),
        (None, 64, "must be a list"),
        ([], 0, "alignment"),
        ([], 6.4, "alignment"),
    ],
)
@pytest.mark.parametrize("function", [pack, live_bound])
def test_bad_input_is_refused(function, buffers, alignment, message):
    with pytest.raises(nbp.Error, match=message):
        function(buffers, alignment)
