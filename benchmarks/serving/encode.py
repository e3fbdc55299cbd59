"""Serves saved requests from an archive, without PyTorch. Usage: encode.py ARCHIVE REQUEST.npz...

It prints the device memory that this took beyond a bare context, and how many results have the request's bits.
"""

import ctypes
import json
import sys

import numpy as np

import graphlaunch as gl

#: Enough for each graph to be built.
CALLS = 20


def free_bytes() -> int:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        sys.exit("the driver does not say how much memory is free")
    return free.value


def main() -> None:
    device = gl.Device("cuda")
    before = free_bytes()
    model, same = gl.load(sys.argv[1], device), 0
    for request in map(np.load, sys.argv[2:]):
        results = [model.encode(ids=request["ids"])["hidden"] for _ in range(CALLS)]
        same += all(result.tobytes() == request["hidden"].tobytes() for result in results)
    print(json.dumps({"device_bytes": before - free_bytes(), "same": same, "has_torch": "torch" in sys.modules}))


if __name__ == "__main__":
    main()
