"""Packed weights share mappings."""

import weakref

from nbpasses.kernels.arrays import mapped_floats


def test_a_dropped_array_leaves_its_neighbours_and_a_view_keeps_its_own():
    arrays = [mapped_floats(count) for count in (5, 1008, 1024, 70_000, 3)]
    for number, array in enumerate(arrays, 1):
        assert not array.any()
        array[:] = number
    dropped = weakref.ref(arrays[1])
    views = [array.view("int32")[1:].view("float32") for array in arrays[::2]]
    del arrays, array
    assert dropped() is None
    assert [set(view.tolist()) for view in views] == [{1}, {3}, {5}]
