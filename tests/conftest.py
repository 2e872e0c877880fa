import importlib
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import skip_or_fail

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    """Isolate the tests and their subprocesses from the user's policies and credentials."""
    directory = tempfile.TemporaryDirectory(prefix="wingline-tests-")
    config.add_cleanup(directory.cleanup)
    os.environ["XDG_DATA_HOME"] = directory.name
    os.environ.pop("WINGLINE_CREDENTIALS", None)


@pytest.fixture(autouse=True)
def data_home(tmp_path_factory, monkeypatch):
    """Set `XDG_DATA_HOME` to an empty directory for each test."""
    directory = tmp_path_factory.mktemp("data")
    monkeypatch.setenv("XDG_DATA_HOME", str(directory))
    return directory


@pytest.fixture(scope="session")
def shared():
    """Return the directory of public test data and independent judges."""
    default = Path(__file__).parents[2] / "shared"
    directory = Path(os.environ.get("WINGLINE_TEST_DATA", default)).resolve()
    if not (directory / "data").is_dir():
        skip_or_fail(f"no test data in {directory}: set WINGLINE_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def judges(shared):
    """Return a function that imports an independent judge by name: `judges("judge_plan")`."""
    sys.path.append(str(shared / "judge"))
    return importlib.import_module
