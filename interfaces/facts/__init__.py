"""A module for each interface. Its `facts` takes the folder of the debug build, and describes the interface in lines."""

import os
import shlex
import subprocess
from pathlib import Path

DEMANDS = " demands "


class Unreadable(Exception):
    """The interface cannot be described, so it cannot be said to hold."""


def output_of(*words: str | Path, status: int = 0, **variables: str) -> str:
    """The standard output of a command that must end with `status`."""
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode != status:
        command = shlex.join(map(str, words))
        raise Unreadable(f"`{command}` ended with {done.returncode}, not {status}:\n{done.stderr}")
    return done.stdout
