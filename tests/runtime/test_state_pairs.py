"""Which outputs `carry` ties to which inputs."""

import pytest

import nbpasses as nbp
from nbpasses.ops.carried import carried_by
from tests.support.states import GRAPHS


def graph_with(inputs, outputs):
    b = nbp.GraphBuilder()
    total = sum(b.input(name, (2,)) for name in inputs)
    return b.build(**{name: total + index for index, name in enumerate(outputs)})


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["h", "c"], ["hn", "cn"]),
        (["h0", "c0"], ["h_n", "c_n"]),
        (["past_key_0", "past_value_0"], ["present_key_0", "present_value_0"]),
        (["past_0", "past_1"], ["present_0", "present_1"]),
        (["state_0", "state_1"], ["new_state_0", "new_state_1"]),
        (["in_cache0", "conv_cache"], ["out_cache0", "conv_cache_out"]),
    ],
)
def test_auto_finds_the_usual_names(inputs, outputs):
    graph = nbp.with_state(graph_with(["x_in", *inputs], [*outputs, "x_out"]), "auto")
    assert [(each.input, each.output) for each in carried_by(graph)] == [
        *zip(inputs, outputs, strict=True)
    ]


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        (
            "auto",
            r"pass carry=\{output: input\}; the outputs are `y`, `z`, and the inputs `a`, `b`",
        ),
        ({"a": "y"}, "cannot carry the output `a`"),
        ({"y": "a", "z": "a"}, "more than one output"),
        (["y"], 'must be "auto" or a dict'),
    ],
)
def test_wrong_pairs_are_refused(carry, message):
    with pytest.raises(nbp.InputError, match=message):
        nbp.compile(graph_with("ab", "yz"), carry=carry)


def test_a_cache_of_fixed_length_is_refused():
    fixed = nbp.with_shapes(GRAPHS["decoder"], {"past": 3, "tokens": 1})
    with pytest.raises(nbp.InputError, match="needs an open dimension"):
        nbp.compile(fixed, carry="auto")
