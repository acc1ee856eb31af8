import pytest

from tests.formats.onnx.models import model_from, saved


@pytest.fixture
def write(tmp_path):
    """Save a model, given as a proto or in ONNX's text syntax, and give its path."""

    def write(model, **options):
        model = model_from(model, **options) if isinstance(model, str) else model
        return saved(model, tmp_path)

    return write
