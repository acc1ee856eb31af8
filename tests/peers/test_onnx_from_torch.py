import numpy as np
import pytest

import nbpasses as nbp

torch = pytest.importorskip("torch")


class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 8, 3)

    def forward(self, x):
        return self.conv(x).sigmoid()


@pytest.mark.filterwarnings("ignore")
def test_what_the_exporter_returns_is_loaded():
    torch.manual_seed(0)
    module, x = Gate().eval(), torch.randn(1, 3, 8, 8)
    graph = nbp.load(torch.onnx.export(module, (x,), dynamo=True))
    assert graph.name == "Gate" and graph.attrs["metadata"]["producer_name"] == "pytorch"
    (got,) = nbp.interpret(graph, {"x": x.numpy()}).values()
    np.testing.assert_allclose(got, module(x).detach(), rtol=1e-5)
