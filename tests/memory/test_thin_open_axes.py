"""An open axis may have a typical size of 1, as in an export's plans for tiny images."""

import pytest

import nbpasses as nbp
from tests.support.checks import assert_close, random_array


@pytest.mark.filterwarnings("error")
def test_the_checker_takes_it_for_the_inner_of_two_axes_with_one_stride():
    b = nbp.GraphBuilder()
    x = b.conv2d(b.input("x", (1, 3, "height", "width")), random_array(16, 3, 1, 1))
    graph = b.build(y=b.conv2d(b.pool2d(x, kernel=2, stride=2), random_array(16, 16, 1, 1)))
    model, feeds = (
        nbp.compile(graph, up_to={"height": 9, "width": 3}),
        {"x": random_array(1, 3, 6, 2)},
    )
    assert_close(model.run(feeds), nbp.interpret(graph, feeds))
