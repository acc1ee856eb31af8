"""These tests need the `export` extra, a C compiler, qemu-user and libc6-dev-arm64-cross."""

import shutil

import pytest

import nbpasses as nbp
from tests.export.tools import embedder


@pytest.fixture(scope="session")
def model():
    return nbp.compile(embedder(), threads=3)


@pytest.fixture(scope="session")
def original(model, tmp_path_factory):
    return model.export(tmp_path_factory.mktemp("export") / "net")


@pytest.fixture
def folder(original, tmp_path):
    """An export of `model` that the test may change."""
    return shutil.copytree(original, tmp_path / "net")
