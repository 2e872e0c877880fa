"""The contract that `jit` and `numba_adapter` rely on, tested against the installed numba."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from tests.support import mount_small_disk
from wingline.planning.numba_adapter import NO_REFERENCE_COUNTING

pytestmark = pytest.mark.slow


def write_kernel(directory, name, expression, imports=""):
    source = f"from wingline.planning.jit import leaf_kernel\n{imports}\n"
    (directory / f"{name}.py").write_text(
        f"{source}@leaf_kernel\ndef {name}(): return {expression}\n"
    )


def run_kernel(directory, name, **variables):
    """Call a kernel in a new process, and return its result, its cache hit count and stderr."""
    code = f"from {name} import {name} as f; print(f(), f.stats.cache_hits.total())"
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    process = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=directory,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return *map(int, process.stdout.split()), process.stderr


def test_cache_is_stored_in_pycache_and_keyed_by_content(tmp_path):
    for hit_count in (0, 1):
        write_kernel(tmp_path, "inner", 1)
        assert run_kernel(tmp_path, "inner")[:2] == (1, hit_count)
    assert list((tmp_path / "__pycache__").glob("*.nbc"))


def test_changing_a_callee_invalidates_its_caller(tmp_path):
    write_kernel(tmp_path, "outer", "inner()", "from inner import inner")
    for value in (1, 2):
        write_kernel(tmp_path, "inner", value)
        assert run_kernel(tmp_path, "outer")[:2] == (value, 0)


def test_corrupt_cache_file_is_recompiled(tmp_path):
    write_kernel(tmp_path, "inner", 1)
    run_kernel(tmp_path, "inner")
    for pattern in ("*.nbc", "*.nbi"):
        next(tmp_path.rglob(pattern)).write_bytes(b"corrupt")
        assert run_kernel(tmp_path, "inner")[:2] == (1, 0)


def test_full_disk_logs_a_warning_and_never_runs_stale_code(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with mount_small_disk(tmp_path / "cache", size_mb=1) as fill:
        write_kernel(tmp_path, "inner", 1)
        run_kernel(tmp_path, "inner", **variables)
        fill(leave_bytes=4096)  # Enough for the index, but not for the code.
        write_kernel(tmp_path, "inner", 2)
        result, _, stderr = run_kernel(tmp_path, "inner", **variables)
        assert result == 2
        assert "No space left" in stderr
        assert run_kernel(tmp_path, "inner", **variables)[0] == 2


def test_numba_locator_setting_is_restored():
    import wingline.planning.vector3  # noqa: F401

    assert "wingline" not in numba.config.CACHE_LOCATOR_CLASSES


def test_leaf_kernel_option_disables_the_numba_runtime():
    with pytest.raises(numba.core.errors.NumbaError, match="NRT required"):
        numba.njit(**NO_REFERENCE_COUNTING)(lambda: np.empty(1))()
