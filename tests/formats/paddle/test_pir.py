import json

import numpy as np
import pytest

import nbpasses as nbp
from tests.formats.paddle.graphs import X, pir_document


def written(tmp_path, document):
    (tmp_path / "config.json").write_text('{"model_type": "not a program"}')
    (tmp_path / "inference.json").write_text(json.dumps(document))
    return tmp_path


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_branch_that_works_in_place_changes_the_outer_value(version, tmp_path):
    graph = nbp.load(written(tmp_path, pir_document(version)))
    assert graph.nodes[0].scope == "Net/Block_1"
    for x, t in ((np.abs(X), np.tanh(np.exp(np.abs(X)))), (-np.abs(X), np.exp(-np.abs(X)))):
        np.testing.assert_allclose(nbp.interpret(graph, {"x": x})["y"], t - x)


def test_a_later_version_is_refused(tmp_path):
    with pytest.raises(nbp.FormatError, match=r"inference\.json.*version 5"):
        nbp.load(written(tmp_path, pir_document(5)))


def test_a_cycle_is_refused(tmp_path):
    document = pir_document()
    document["program"]["regions"][0]["blocks"][0]["ops"][1]["I"] = [{"%": 9}]
    with pytest.raises(nbp.FormatError, match="cycle"):
        nbp.load(written(tmp_path, document))


@pytest.mark.parametrize("text", ['{"base_code": {"magic": "pir"', "[" * 100_000, "[1]", "{}"])
def test_other_json_is_refused(text, tmp_path):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(nbp.FormatError, match=r"m\.json.*JSON"):
        nbp.load(tmp_path / "m.json")
