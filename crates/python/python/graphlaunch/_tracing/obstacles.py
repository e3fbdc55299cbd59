"""Why a call cannot be replayed, and at which line of the user's."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

#: What these keep in their globals is their own affair.
FRAMEWORKS = frozenset(
    "graphlaunch torch triton cupy cupyx cupy_backends numba numba_cuda llvmlite cuda numpy scipy".split()
)
_STANDARD_FOLDER = sysconfig.get_path("stdlib") + os.sep


class Site(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


class Obstacle(NamedTuple):
    #: Completes "because ...".
    cause: str
    remedy: str
    site: Site | None = None

    def __str__(self) -> str:
        return f"{self.cause}{f' ({self.site})' if self.site else ''}. {self.remedy}"


def listed(obstacles: Iterable[Obstacle]) -> str:
    return "\n".join(f"- {obstacle}" for obstacle in dict.fromkeys(obstacles))


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


@functools.lru_cache(maxsize=4096)
def is_infrastructure(module: object, file: str) -> bool:
    """Whether code is a framework's or the standard library's. The user's own `wave.py` is not."""
    is_standard = file.startswith((_STANDARD_FOLDER, "<frozen")) and not _is_installed(file)
    return is_standard or package_of(module) in FRAMEWORKS


@functools.lru_cache(maxsize=4096)
def is_users(module: object, file: str) -> bool:
    return not is_infrastructure(module, file) and not _is_installed(file)


def is_users_module(name: object) -> bool:
    file = getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__")
    return is_users(name, file or "") and name not in sys.builtin_module_names


def _first_site(frames: Iterable[tuple[FrameType, int]]) -> Site | None:
    """The innermost line of the user's, or else of a library that is no framework. Callers of ours do not count."""
    fallback = None
    for frame, line in frames:
        module, code = frame.f_globals.get("__name__"), frame.f_code
        if module == "graphlaunch._tracing.replayer" and fallback:
            break
        if not is_infrastructure(module, code.co_filename):
            site = Site(code.co_filename, line, code.co_name)
            if is_users(module, code.co_filename):
                return site
            fallback = fallback or site
    return fallback


def here() -> Site | None:
    return _first_site(traceback.walk_stack(sys._getframe(1)))


def site_of(error: BaseException) -> Site | None:
    return _first_site(reversed(list(traceback.walk_tb(error.__traceback__))))


READS_BACK = (
    "it reads a result back from the GPU",
    "Return the array and read it outside, choose with `where`, stop a loop with `until=`, or use a `@gl.eager` function",
)
COPIES_FROM_HOST = ("it copies from the host", "Make that array once, outside, or pass it in already on the GPU")
WAITS = ("it waits for the GPU", "Remove the wait, since a replay keeps the order anyway")
SWITCHES_STREAM = ("it works on another stream", "Leave the stream alone, or do that work in a `@gl.eager` function")
