import inspect

import numpy as np
import pytest

import nbpasses as nbp
from nbpasses.ops import OPS

X = np.random.default_rng(0).uniform(0.5, 2, (3, 4, 5)).astype(np.float32)
ROW = np.linspace(1, 2, 5)


def run(function, **feeds):
    b = nbp.GraphBuilder()
    inputs = [b.input(name, array.shape, array.dtype) for name, array in feeds.items()]
    graph = b.build(y=function(b, *inputs))
    nbp.verify(graph)
    return nbp.interpret(graph, feeds)["y"]


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (x + 1) * 2 - x / 3,
        lambda x: 1 - 2 / x + 2**x - x**2,
        lambda x: ROW - x * ROW + np.float32(2) * x,
        lambda x: ROW / x,
        lambda x: abs(-x) @ ROW,
        lambda x: np.ones((2, 4)) @ x,
        lambda x: (x > 1) & ~(x >= 1.5) | (x == x.max()),
        lambda x: x > ROW,
        lambda x: (x * 4).astype("int64") / 2,
        lambda x: x.T.reshape(-1, 3).transpose(1, 0).sum(axis=1),
        lambda x: x.mean((0, 2), keepdims=True) + x.min(-1, keepdims=True),
        lambda x: x[1],
        lambda x: x[-1, 1:3, ::2],
        lambda x: x[..., -2],
        lambda x: x[None, :, 0, None, ::-1],
        lambda x: x[:, 3:0:-2],
        lambda x: x[1:, [3, 0, 0]],
        lambda x: x[:, :, np.array([[1], [4]])],
        sum,
    ],
)
def test_expressions_mean_what_they_do_in_numpy(expression):
    result, expected = run(lambda b, x: expression(x), x=X), expression(X)
    assert result.shape == expected.shape
    assert result.dtype == (bool if expected.dtype == bool else np.float32)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_attributes_may_be_written_short():
    b = nbp.GraphBuilder()
    x, weight = b.input("x", (1, 3, 8, 8)), np.ones((4, 3, 3, 3))
    assert b.conv2d(x, weight, padding=1, stride=2).shape == (1, 4, 4, 4)
    assert b.conv2d(x, weight, bias=np.ones(4), padding=(1, 0)).shape == (1, 4, 8, 6)
    assert b.conv2d(x, weight, padding="same").shape == (1, 4, 8, 8)
    assert b.interpolate(x, scale=2).shape == (1, 3, 16, 16)
    assert b.concat([x, x], 1).shape == b.concat(x, x, axis=1).shape == (1, 6, 8, 8)
    assert b.sum(x, axis=1, keepdims=True).shape == (1, 1, 8, 8)
    assert b.cast(x, np.int32).dtype == np.int32
    assert b.where(np.eye(8, dtype=bool), x, 0).dtype == np.float32
    assert [part.shape[1] for part in b.split(x, axis=1, sections=(3,))] == [3]
    assert x.reshape(b.shape(x)[1], -1).shape == (3, 64)


def test_built_graphs_do_not_change():
    b, weight = nbp.GraphBuilder(), np.ones(3)
    y = b.input("x", (3,)) + weight
    first = b.build(y=y)
    weight[:] = 7
    with b.scope("outer"), b.scope("inner"):
        second = b.build(b.relu(y, name="z"), same=b.weight([1.0]))
    assert (len(first), len(second)) == (1, 2)
    assert second.nodes[-1].scope == "outer/inner"
    assert list(second.outputs) == ["z", "same"]
    nbp.verify(second)
    assert nbp.interpret(first, {"x": np.zeros(3)})["y"].tolist() == [1, 1, 1]


def test_a_users_op_is_a_documented_method(monkeypatch):
    monkeypatch.setitem(OPS, "shifted", None)

    @nbp.register_op()
    def shifted(x, *, by=1):
        """Roll the last axis."""
        return np.roll(x, by, -1)

    b = nbp.GraphBuilder()
    assert "shifted" in dir(b) and "Roll the last axis" in b.shifted.__doc__
    assert str(inspect.signature(b.shifted)) == "(x, *, by=1)"
    np.testing.assert_array_equal(run(lambda b, x: b.shifted(x, by=2), x=X), np.roll(X, 2, -1))


@pytest.mark.parametrize("sign", [1, -1])
def test_nested_control_flow_reads_outer_values(sign):
    def network(b, x):
        double, step = x * 2, b.weight(ROW)

        def body(count, total):
            return count + 1, b.cond(total.sum() > 0, lambda: total + double, lambda: total - step)

        return b.while_loop(lambda count, total: count < 3, body, (0, x))[1]

    expected = 7 * X if sign > 0 else -X - 3 * ROW
    np.testing.assert_allclose(run(network, x=sign * X), expected, rtol=1e-5)


def leak(b, x):
    inner = []
    b.cond(x.sum() > 0, lambda: inner.append(x + 1) or x, lambda: x)
    return inner[0] + 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: x + np.ones(4), "do not broadcast"),
        (lambda b, x: b.rleu(x), "did you mean relu"),
        (lambda b, x: b.relu(x, 1), "too many arguments"),
        (lambda b, x: b.softmax(x, dim=1), "axis=-1"),
        (lambda b, x: x.astype("int32") * 0.5, "cannot be held as int32"),
        (lambda b, x: x + "one", "must be a tensor"),
        (lambda b, x: x[3], "out of range"),
        (lambda b, x: x[0, :, [1]], "two steps"),
        (lambda b, x: x if x.sum() > 0 else -x, "cond"),
        (lambda b, x: b.input("x", (1,)), "taken"),
        (lambda b, x: x + nbp.GraphBuilder().input("z", (5,)), "another builder"),
        (lambda b, x: b.cond(x.sum(), lambda: x, lambda: x), "boolean"),
        (lambda b, x: b.cond(x.sum() > 0, lambda: x, lambda: (x, x)), "as many results"),
        (lambda b, x: b.build(), "outputs"),
        (leak, "used outside"),
    ],
)
def test_a_mistake_is_named_at_once_and_leaves_the_builder_usable(mistake, message):
    b = nbp.GraphBuilder()
    x = b.input("x", X.shape)
    with pytest.raises(nbp.Error, match=message):
        mistake(b, x)
    np.testing.assert_array_equal(nbp.interpret(b.build(y=-x), {"x": X})["y"], -X)
