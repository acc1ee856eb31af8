"""Each of ONNX's node tests passes or is refused by name, and those of listed ops pass."""

import pytest

import nbpasses as nbp
from nbpasses.formats.onnx.coverage import listed_ops
from tests.formats.onnx import node_cases
from tests.formats.onnx.node_cases import cases, compiled, must_pass, outcome

SHARES = 4


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("run", [nbp.interpret, compiled])
def test_every_case(run, share, tmp_path):
    faults = []
    for name, case in list(cases().items())[share::SHARES]:
        variants = [()]
        if must_pass(case) and len(case.model.graph.input) > 1 and "_expanded" not in name:
            variants.append([value.name for value in case.model.graph.input[1:]])
        for weights in variants:
            try:
                result = outcome(case, tmp_path, run, weights)
                assert result == "passed" or not must_pass(case), result
            except (AssertionError, nbp.Error) as error:
                faults.append(f"{name} with the weights {weights}: {error}")
    assert not faults, "\n".join(faults)


def test_a_refusal_names_the_op(tmp_path):
    assert "onnx.Det" in outcome(cases()["test_det_2d"], tmp_path, nbp.interpret)


def test_the_listed_ops_are_exercised():
    nodes = (
        n for c in cases().values() if must_pass(c) for n in node_cases.all_nodes(c.model.graph)
    )
    assert len({node.op_type for node in nodes} & set(listed_ops())) >= 150
