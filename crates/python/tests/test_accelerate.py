"""`accelerate`, which acts on a whole process, so each test starts one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

IS_OURS = "print(hasattr(ctypes.CDLL('libcuda.so.1'), 'graphlaunch_real_driver'))"


def run(code: str, folder: Path, *tool: str) -> subprocess.CompletedProcess[str]:
    """Runs `code` on a machine whose driver has one function."""
    (folder / "driver.c").write_text("int cuInit(int flags) { return 42 + flags; }")
    subprocess.run(["cc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"], cwd=folder, check=True)
    libraries = os.pathsep.join([str(folder), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    variables = os.environ | {"LD_LIBRARY_PATH": libraries, "GRAPHLAUNCH_CACHE_DIR": str(folder)}
    command = [*tool, sys.executable, "-c", f"import ctypes, graphlaunch as gl; {code}"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("call", "tool"),
    [
        ("gl.accelerate(); gl.accelerate(skip_waits=True)", []),
        ("pass", [sys.executable, "-m", "graphlaunch", "accelerate", "--"]),
    ],
)
def test_later_calls_reach_the_driver_through_the_stand_in(call: str, tool: list[str], tmp_path: Path) -> None:
    done = run(f"{call}; {IS_OURS}; print(ctypes.CDLL('libcuda.so').cuInit(1))", tmp_path, *tool)
    assert done.stdout.split() == ["True", "43"], done


def test_it_is_refused_once_the_driver_is_loaded(tmp_path: Path) -> None:
    done = run(f"{IS_OURS}; gl.accelerate()", tmp_path)
    assert done.stdout == "False\n" and "InputError: the CUDA driver is loaded already" in done.stderr, done
