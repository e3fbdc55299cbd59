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


@functools.lru_cache(maxsize=4096)
def is_extension(module: str | None) -> bool:
    """Whether a module of native code is neither a framework's nor the standard library's."""
    # Triton makes a module for each launcher.
    known = module is None or module == "__triton_launcher" or package_of(module) in FRAMEWORKS
    return not known and package_of(module) not in sys.stdlib_module_names


def is_users_module(name: object) -> bool:
    file = getattr(sys.modules.get(str(name)), "__dict__", {}).get("__file__")
    return is_users(name, file or "") and name not in sys.builtin_module_names


class _Owners(dict[str, str]):
    """Whose each file is. Every operator asks, and under a profile function even a cached call would be slow."""

    def learn(self, frame: FrameType) -> str:
        module, file = frame.f_globals.get("__name__"), frame.f_code.co_filename
        owner = "infrastructure" if is_infrastructure(module, file) else "user" if is_users(module, file) else "library"
        if module == "graphlaunch._tracing.replayer":
            owner = "tracer"
        if not file.startswith("<") or file.startswith("<frozen"):
            self[file] = owner
        return owner


_owners = _Owners()


def here() -> Site | None:
    """The innermost line of the user's, or else of a library that is no framework, inside the traced call."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame is not None:
        file = frame.f_code.co_filename
        owner = _owners[file] if file in _owners else _owners.learn(frame)
        if owner == "user":
            found = frame
            break
        if owner == "tracer" and found:
            break
        if owner == "library" and not found:
            found = frame
        frame = frame.f_back
    return found and Site(found.f_code.co_filename, found.f_lineno, found.f_code.co_name)


def site_of(error: BaseException) -> Site | None:
    """As `here`, for where `error` was raised."""
    frames = [(_owners.learn(frame), frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    for wanted in ("user", "library"):
        for owner, code, line in reversed(frames):
            if owner == wanted:
                return Site(code.co_filename, line, code.co_name)
    return None


READS_BACK = (
    "it reads a result back from the GPU",
    "Return the array and read it outside, choose with `where`, stop a loop with `until=`, or use a `@gl.eager` function",
)
COPIES_FROM_HOST = ("it copies from the host", "Make that array once, outside, or pass it in already on the GPU")
WAITS = ("it waits for the GPU", "Remove the wait, since a replay keeps the order anyway")
SWITCHES_STREAM = ("it works on another stream", "Leave the stream alone, or do that work in a `@gl.eager` function")
