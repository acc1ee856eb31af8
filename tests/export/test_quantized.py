"""A quantised decoder keeps its open sizes and its state, in the notebook and in an export."""

import numpy as np

import nbpasses as nbp
from tests.export.tools import imported
from tests.support import decoders


def test_a_quantised_decoder_exports(tmp_path):
    graph = decoders.decoder(layers=1)
    result = nbp.quantize(graph, weights="int8")
    assert result.weights_bytes < 0.5 * result.original_weights_bytes
    model = nbp.compile(result.graph, carry="auto", up_to={"past": 12}, threads=1)
    net = imported(model.export(tmp_path / "narrow"))
    state, exported_state, held = model.new_state(), net.new_state(), {}
    for step, tokens in enumerate([3, 1, 2]):
        feeds = decoders.feeds_for(graph, tokens, 1, seed=step)
        outputs = model.run(feeds, state=state)
        exported = net.run(feeds, state=exported_state)
        expected, held = decoders.by_hand(graph, feeds, held)
        for name, wanted in expected.items():
            np.testing.assert_allclose(exported[name], outputs[name], atol=2e-3)
            assert 0 < np.linalg.norm(outputs[name] - wanted) < 0.03 * np.linalg.norm(wanted)
