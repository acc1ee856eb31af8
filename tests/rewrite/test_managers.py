import gc
import pickle
import weakref
from dataclasses import dataclass

import pytest

import nbpasses as nbp
from nbpasses.ops import emit
from nbpasses.rewrite import Argument
from tests.support.checks import labels, storages

IN_PLACE = ["mkldnn_placement_pass", "mkldnn_inplace_pass"]


def chain(names="abcd"):
    b = nbp.GraphBuilder()
    value = b.input("x", (4,))
    for name in names:
        value = b.relu(value, name=name)
    return b.build(y=value)


def run(graph, *passes):
    return nbp.DfgPassManager(passes).run(graph)


def test_no_list_means_the_defaults_and_an_empty_one_means_nothing():
    assert nbp.DfgPassManager().names == list(nbp.passes.DEFAULT_PIPELINE)
    graph = chain()
    result = run(graph)
    assert result.graph is not graph and str(result.graph) == str(graph) and not result.changed


def test_the_three_stages_share_one_argument():
    log = []

    class Counting(nbp.Pass):
        def initialize(self, argument):
            argument["calls"] = argument.get("calls", 0) + 1
            log.append(f"initialize {self.name}")

        def run(self, graph, record):
            log.append(f"run {self.name} {record.argument['calls']}")

        def finalize(self):
            log.append(f"finalize {self.name}")

    class Again(Counting):
        pass

    manager, argument = nbp.DfgPassManager([Counting]).register(Again()), Argument(chain())
    manager.initialize(argument)
    assert manager.run_all().graph is argument.graph
    manager.finalize()
    assert log == [
        *["initialize counting", "initialize again", "run counting 2", "run again 2"],
        *["finalize counting", "finalize again"],
    ]
    with pytest.raises(nbp.PassError, match="initialize"):
        manager.run_all()


@pytest.mark.parametrize("stage", ["initialize", "finalize"])
def test_a_stage_that_fails_names_its_pass(stage):
    faulty = type("Faulty", (nbp.Pass,), {"run": lambda *_: None, stage: lambda *_: False})
    with pytest.raises(nbp.PassError, match=f"`faulty` failed to {stage}"):
        run(chain(), faulty)


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        (["dead_code"], "did you mean `dead_code_pass`"),
        (["view_pass", "view_pass"], "already in this pipeline"),
        ("view_pass", r"write \['view_pass'\]"),
        ([3], "3 is not a pass"),
        ([("memory_optimize_pass", {"fits": 1})], "its options are: fit, strategy"),
        ([("memory_optimize_pass", {"fit": "best"})], "'smallest' or 'equal'"),
        ([lambda: None], r"must take \(graph\)"),
    ],
)
def test_a_bad_pipeline_says_what_was_expected(passes, message):
    with pytest.raises(nbp.PassError, match=message):
        nbp.DfgPassManager(passes)


def test_a_missing_prerequisite_is_named():
    class Later(nbp.Pass):
        requires = ("view_pass",)

        def run(self, graph, record):
            pass

    with pytest.raises(nbp.PassError, match="`later` needs `view_pass` earlier"):
        run(chain(), Later, "view_pass")
    assert len(run(chain(), "view_pass", Later).steps) == 2


def swap_ops(graph, *, to="tanh"):
    """Swap every op."""
    for node in graph.nodes:
        node.op = to


def test_a_function_is_a_pass_with_options():
    graph = chain("ab")
    result = run(graph, (swap_ops, {"to": "abs"}))
    assert labels(result.graph) == ["abs", "abs"] and labels(graph) == ["relu", "relu"]
    step = result["swap_ops"]
    assert step.changed and step.edited == ("a", "b") and step.pass_.description == "Swap every op."
    assert pickle.loads(pickle.dumps(step.pass_)) == step.pass_


def test_registering_again_replaces_even_in_an_existing_manager():
    graph = chain("a")
    nbp.register_pass(name="mine")(lambda graph: swap_ops(graph, to="abs"))
    manager = nbp.DfgPassManager(["mine"])
    assert labels(manager.run(graph).graph) == ["abs"]

    @nbp.register_pass("mine")
    @dataclass(frozen=True)
    class Mine(nbp.Pass):
        def run(self, graph, record):
            swap_ops(graph)

    assert labels(manager.run(graph).graph) == ["tanh"]


def test_a_pipeline_prints_as_code_that_rebuilds_it():
    pool = nbp.make_pass("memory_optimize_pass", fit="equal", skip=["a"])
    manager = nbp.DfgPassManager(["view_pass", pool, swap_ops])
    assert eval(repr(manager)).passes == manager.passes
    assert eval(repr(nbp.DfgPassManager([]))).passes == []


def test_the_result_tells_what_each_pass_did():
    result = run(chain(), "dead_code_pass", "fuse_elementwise_pass")
    step = result[1]
    assert (step.ops_before, step.ops_after, step.bytes_before, step.bytes_after) == (4, 1, 48, 0)
    assert (len(step.before), len(step.after), step.record.removed) == (4, 1, ("b", "c", "d"))
    assert result.graph.attrs["statistics"] == result.statistics == {"fused_relu": 3}
    assert [name for name, _ in result.about("b")] == ["fuse_elementwise_pass"]
    assert repr(result).splitlines() == [
        "<PassResult graph: 4 -> 1 ops, 48 B -> 0 B of variables>",
        "  dead_code_pass: no change",
        "  fuse_elementwise_pass: -3 ops, -48 B, 3 done",
    ]


def test_a_toggle_reruns_only_what_follows_it():
    graph = chain()
    first, second = run(graph, *IN_PLACE, "view_pass"), run(graph, *IN_PLACE, "dead_code_pass")
    assert [a.record is b.record for a, b in zip(first, second, strict=True)] == [True, True, False]
    assert storages(second.graph) == {"b": "a", "c": "a"}


def test_the_cache_is_never_stale():
    graph = chain()
    result = run(graph, *IN_PLACE)
    for handed_out in (result.graph, result[0].before, result[1].after):
        swap_ops(handed_out)
    assert labels(run(graph, *IN_PLACE).graph) == ["relu"] * 4
    graph.nodes[0].op = "leaky_relu"
    assert labels(run(graph, *IN_PLACE).graph)[0] == "leaky_relu"
    graph.nodes[0].attrs["alpha"] = 0.5
    assert run(graph, *IN_PLACE).graph.nodes[0].attrs == {"alpha": 0.5}

    def reads_a_global(graph):
        swap_ops(graph, to=op)

    plain = chain()
    for op in ("abs", "tanh"):
        assert labels(run(plain, reads_a_global, "view_pass").graph) == [op] * 4


def test_the_cache_keeps_no_graph_alive():
    graph = nbp.zoo.teaching()
    weight = weakref.ref(graph.weights[0].weight)
    run(graph, *IN_PLACE)
    del graph
    gc.collect()
    gc.collect()
    assert weight() is None


def test_passes_run_inside_regions():
    b = nbp.GraphBuilder()
    x, flag = b.input("x", (4,)), b.input("flag", (), bool)
    graph = b.build(y=b.cond(flag, lambda: b.relu(b.assign(x)), lambda: b.tanh(x)))
    assert run(graph, "identity_pass").graph.op_counts() == {"if": 1, "relu": 1, "tanh": 1}


def test_node_passes_take_turns_on_each_node_depth_first():
    b = nbp.GraphBuilder()
    x = b.input("x", (4,))
    left, right = b.assign(x, name="a"), b.tanh(x, name="b")
    graph = b.build(b.add(b.abs(left, name="c"), right, name="d"))
    log = []

    def first(node):
        log.append(node.name)

    def second(node, graph, record):
        log.append(node.name.upper())

    result = nbp.NodePassManager([first, "identity_pass", second]).run(graph)
    assert "".join(log) == "acCbBdD" and len(result.graph) == 3
    assert "mkldnn_placement_pass" in nbp.NodePassManager().names
    with pytest.raises(nbp.PassError, match="not a node pass"):
        nbp.NodePassManager(["view_pass"])


def overwrite_a(graph):
    graph.nodes[1].output.storage = "a"


def read_a_last(graph):
    a, end = graph.nodes[0].output, graph.outputs["y"]
    graph.set_output("y", emit(graph, "add", [end, a], name="late").output)


def test_unsafe_sharing_names_the_pass_the_value_and_both_ops():
    message = "`overwrite_a` left a broken graph: `b` writes `b` over `a`, which `late` reads later"
    with pytest.raises(nbp.PassError, match=message):
        run(chain(), read_a_last, overwrite_a)


def test_earlier_sharing_that_became_unsafe_is_ended_and_the_rest_is_kept():
    result = run(chain("abcde"), *IN_PLACE, read_a_last)
    assert storages(result[1].after) == {"b": "a", "c": "a", "d": "a"}
    assert storages(result.graph) == {"c": "b", "d": "b"}
    assert "`a` is read later by `late`" in str(result[2].record.notes[0])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda g: g.move(g.nodes[0], None), "`b` reads `a` before `a` has made it"),
        (lambda g: setattr(g.nodes[3].output, "shape", (5,)), "`d` is declared float32"),
        (lambda g: g.remove(g.nodes[0]), "`b` still reads `a`"),
        (lambda g: {}["key"], "KeyError"),
        (lambda g: g.copy(), "returned a new graph"),
    ],
)
def test_a_faulty_pass_is_named(fault, message):
    with pytest.raises(nbp.PassError, match=f"`<lambda>` .*{message}"):
        run(chain(), fault)


def test_a_graph_that_was_already_broken_is_not_blamed_on_a_pass():
    graph = chain()
    graph.move(graph.nodes[0], None)
    with pytest.raises(nbp.GraphError):
        run(graph, "dead_code_pass")


def test_shapes_that_a_pass_relied_on_cannot_be_bound_again():
    b = nbp.GraphBuilder()
    x = b.input("x", ("n", 4))
    graph = nbp.with_shapes(b.build(y=x * b.cast(b.shape(x)[0], dtype="float32")), {"n": 2})
    with pytest.raises(nbp.InputError):
        nbp.with_shapes(run(graph, "constant_folding_pass").graph, {"x": (3, 4)})


def test_a_long_chain_hits_no_recursion_limit():
    graph = chain([f"n{index}" for index in range(3000)])
    assert len(nbp.DfgPassManager().run(graph).graph) < 400
    assert nbp.NodePassManager().run(graph).changed


def test_folding_sees_what_a_users_pass_did_to_a_constant():
    b = nbp.GraphBuilder()
    graph = b.build(y=b.input("x", (1,)) + b.relu(b.abs(b.weight([-2.0]), name="inner")))

    def drop_abs(node):
        if node.name == "inner":
            node.op = "assign"

    folded = run(graph, drop_abs, "constant_folding_pass").graph
    assert nbp.interpret(folded, {"x": [1.0]})["y"] == [1.0]
