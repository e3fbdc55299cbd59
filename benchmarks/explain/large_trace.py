#!/usr/bin/env python3
"""Times `graphlaunch explain` on a million events in the form of PyTorch's profiler. It needs no GPU."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from typing import IO

EVENTS = 1_000_000
LIMIT_SECONDS, LIMIT_MIB = 5, 1024
TEMPLATE = "void at::native::vectorized_elementwise_kernel<{}, at::native::CUDAFunctor_add<float>, std::array<int, 3> >"


def write_trace(out: IO[str]) -> None:
    """Only kernels and their launches: all other events are skipped, and so cost less."""
    out.write('{"deviceProperties": [{"id": 0, "computeMajor": 9, "computeMinor": 0, "numSms": 132}], "traceEvents": [')
    for step in range(EVENTS // 2):
        start, ids = 7.3e12 + 12.5 * step, {"External id": step, "correlation": step}
        call = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "ts": start, "args": ids}
        shape = {"registers per thread": 32, "shared memory": 0, "grid": [32, 1, 1], "block": [128, 1, 1]}
        name = TEMPLATE.format(step % 50) + "(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)"
        kernel = {"cat": "kernel", "name": name, "pid": 0, "ts": start + 8, "args": ids | shape | {"stream": 7}}
        events = [{"ph": "X", "tid": 7, "dur": 3.008} | event for event in (call, kernel)]
        out.write(("," if step else "") + ",\n".join(map(json.dumps, events)))
    out.write("]}\n")
    out.flush()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH", help="a release build")
    graphlaunch = parser.parse_args().graphlaunch
    with tempfile.NamedTemporaryFile("w") as trace:
        write_trace(trace)
        start = time.monotonic()
        output = subprocess.run([graphlaunch, "explain", "--json", trace.name], stdout=subprocess.PIPE, check=True)
        seconds, size = time.monotonic() - start, trace.tell() >> 20
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    launches = sum(kernel["launches"] for kernel in json.loads(output.stdout)["kernels"])
    print(f"{2 * launches} events, {size} MiB of JSON: {seconds:.2f} s, {peak} MiB of memory")
    return 0 if 2 * launches == EVENTS and seconds < LIMIT_SECONDS and peak < LIMIT_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
