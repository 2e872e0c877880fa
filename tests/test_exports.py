import ast
import inspect
import subprocess
import sys

import pytest

import wingline


def test_type_checkers_see_every_lazy_export():
    module = ast.parse(inspect.getsource(wingline))
    (branch,) = (node for node in module.body if isinstance(node, ast.If))
    typed_exports = {alias.asname: node.module for node in branch.body for alias in node.names}
    assert typed_exports == wingline._LAZY_EXPORTS


@pytest.mark.parametrize("arguments", [["-c", "import wingline"], ["-m", "wingline", "--help"]])
def test_import_and_help_load_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "wingline.errors" in modules
    assert not modules & {"numpy", "pydantic", "grpc", "cv2", "av", "torch"}
