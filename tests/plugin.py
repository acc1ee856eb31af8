"""Pytest hooks shared by tests/ and notebooks/. pyproject.toml loads them with `-p`."""

from functools import cache
from importlib.util import find_spec

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail every test that skips")
    parser.addoption("--cases", type=int, default=400, help="random graphs for each property")


def pytest_collectstart(collector):
    # Drawings vary with fonts; each display's plain text holds the facts that are compared.
    # Whether kernels report their compilation, on stderr, depends on the machine's cache.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml", "stderr")


def pytest_runtest_setup(item):
    if item.path.name.endswith("deploying.ipynb") and not find_spec("ziglang"):
        pytest.skip("this tutorial needs the `export` extra")
    if item.path.name.endswith("minilm.ipynb") and (cause := _why_minilm_is_out_of_reach()):
        pytest.skip(
            f"this tutorial needs a network, to fetch its model from Hugging Face ({cause})"
        )


@cache
def _why_minilm_is_out_of_reach():
    import huggingface_hub

    try:
        for name in ("vocab.txt", "onnx/model.onnx"):
            huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
    except OSError as error:
        return type(error).__name__
    return None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


def _refuse_skip(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--no-skips"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"--no-skips: {reason}"
    return report
