"""Paddle runs graphs that were built here."""

import numpy as np
import pytest

import nbpasses as nbp
from benchmarks import accuracy, engines
from nbpasses.passes import DEFAULT_PIPELINE
from tests.formats.paddle.graphs import control_feeds, control_graph


def rewritten_ops():
    """What the default passes put together or take apart."""
    b, weight = nbp.GraphBuilder(), np.linspace(0.5, 2, 6, dtype=np.float32)
    x = b.input("x", (2, 4, 6, 6))
    normed = x / b.sqrt(b.mean(x * x, axes=(-1,), keepdim=True) + 0.1) * weight
    return b.build(y=b.matmul(b.tril(b.sin(normed)), weight))


def shared_heads():
    b = nbp.GraphBuilder()
    key = b.input("key", (2, 2, 5, 4))
    return b.build(
        y=b.attention(
            b.input("x", (2, 6, 3, 4)), b.rotary(key, b.cos(key[..., :2]), b.sin(key)), b.tanh(key)
        )
    )


NETWORKS = {
    "shared heads": shared_heads,
    "rewritten": rewritten_ops,
    "teaching": nbp.zoo.teaching,
    "unet": lambda: nbp.zoo.unet(32),
    "transformer": lambda: nbp.zoo.transformer(12, layers=2),
    "control": control_graph,
}


def plain_executor(path):
    import paddle

    def run(feed):
        with paddle.pir_utils.OldIrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
            executor = paddle.static.Executor(paddle.CPUPlace())
            program, _, fetches = paddle.static.load_inference_model(
                str(path.with_suffix("")), executor
            )
            return [np.asarray(each) for each in executor.run(program, feed, fetches)]

    return run


@pytest.mark.parametrize("passes", [(), DEFAULT_PIPELINE], ids=["as built", "optimised"])
@pytest.mark.parametrize("name", NETWORKS)
def test_paddle_gives_the_reference_answer(name, passes, tmp_path):
    graph = NETWORKS[name]()
    result = nbp.DfgPassManager([*passes, ("graph_to_program_pass", {"sort": "TDFS"})]).run(graph)
    saved, renamed = nbp.save(result.graph, tmp_path), result.program.save(tmp_path / "renamed")
    runners = [engines.paddle(saved, optimize=optimize) for optimize in (False, True)]
    runners += [engines.paddle(renamed, optimize=False), plain_executor(renamed)]
    for feed in control_feeds() if name == "control" else [nbp.zoo.sample_inputs(graph, 0)]:
        expected = nbp.interpret(graph, feed)
        for run in runners:
            assert accuracy.error(run(feed), expected) < accuracy.LIMIT
