import pytest

from tests.browser.lab import running_lab


@pytest.fixture(scope="session")
def shared_lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("lab"), width=1280, height=720) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    problems, shared_lab.problems = shared_lab.problems, []
    assert problems == []
