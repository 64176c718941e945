import logging
import os
import sys

import pytest
import torch

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it when it is imported
pytest.register_assert_rewrite("support")
logging.disable(logging.WARNING)
torch.set_num_threads(1)  # the tests themselves run side by side


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    unwanted = {"linux" if sys.platform == "darwin" else "macos"}
    if not config.getoption("--full"):
        unwanted.add("full")

    def is_unwanted(item):
        return any(marker.name in unwanted for marker in item.iter_markers())

    config.hook.pytest_deselected(items=list(filter(is_unwanted, items)))
    items[:] = [item for item in items if not is_unwanted(item)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
