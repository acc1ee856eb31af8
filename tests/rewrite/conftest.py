import pytest

from nbpasses.rewrite import PASSES


@pytest.fixture(autouse=True)
def restore_registry():
    registered = dict(PASSES)
    yield
    PASSES.clear()
    PASSES.update(registered)
