#!/usr/bin/env python3
"""Times `graphlaunch explain` on a million events of PyTorch's profiler, or kernels of Nsight Systems. It needs no GPU."""

import argparse
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from typing import IO

EVENTS = 1_000_000
LIMIT_SECONDS, LIMIT_MIB = 5, 500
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


def write_export(path: str) -> None:
    """The kernels and their launches, with a range around each pass of 50. The tables have a recent export's width."""
    unread = ", ".join(f"{number} AS unread{number}" for number in range(22))
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
        names = [*map(TEMPLATE.format, range(50)), "cudaLaunchKernel_v7000"]
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", enumerate(names))
        database.executescript(f"""
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
                WITH RECURSIVE steps(step) AS (SELECT 0 UNION ALL SELECT step + 1 FROM steps WHERE step + 1 < {EVENTS})
                SELECT 12500 * step AS start, 12500 * step + 4000 AS end, (1 << 48) + (9 << 24) + 9 AS globalTid,
                    step AS correlationId, 50 AS nameId FROM steps;
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS
                SELECT start + 8000 AS start, start + 11008 AS end, globalTid - 9 AS globalPid, 0 AS deviceId,
                    7 AS streamId, correlationId, correlationId % 50 AS demangledName, 32 AS gridX, 1 AS gridY, 1 AS gridZ,
                    128 AS blockX, 1 AS blockY, 1 AS blockZ, 32 AS registersPerThread, 0 AS staticSharedMemory,
                    0 AS dynamicSharedMemory, NULL AS graphNodeId, {unread} FROM CUPTI_ACTIVITY_KIND_RUNTIME;
            CREATE TABLE NVTX_EVENTS AS SELECT start, start + 620000 AS end, globalTid, 'step' AS text
                FROM CUPTI_ACTIVITY_KIND_RUNTIME WHERE correlationId % 50 = 0;
            CREATE TABLE TARGET_INFO_GPU AS SELECT 0 AS id, 132 AS smCount, 9 AS computeMajor, 0 AS computeMinor;
        """)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH", help="a release build")
    parser.add_argument("--nsight", action="store_true", help="an SQLite export with a million kernels")
    options = parser.parse_args()
    with tempfile.NamedTemporaryFile("w") as trace:
        if options.nsight:
            write_export(trace.name)
        else:
            write_trace(trace)
        command, size = [options.graphlaunch, "explain", "--json", trace.name], os.path.getsize(trace.name) >> 20
        start = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        seconds = time.monotonic() - start
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak, working = usage.ru_maxrss >> 10, usage.ru_utime + usage.ru_stime
    launches = sum(kernel["launches"] for kernel in json.loads(output.stdout)["kernels"])
    print(f"{launches} kernels and their launches, {size} MiB: {seconds:.2f} s ({working:.2f} s of CPU), {peak} MiB")
    is_whole = launches == (EVENTS if options.nsight else EVENTS // 2)
    return 0 if is_whole and seconds < LIMIT_SECONDS and peak < LIMIT_MIB else 1


if __name__ == "__main__":
    sys.exit(main())
