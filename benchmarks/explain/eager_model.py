"""A small PyTorch model in eager mode. Given a file name, it saves the trace of PyTorch's own profiler there."""

import importlib
import sys

torch = importlib.import_module("torch")  # by name, so that type checking does not need PyTorch


def main() -> None:
    nn = torch.nn
    layers = [layer for _ in range(4) for layer in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())]
    model = nn.Sequential(*layers).cuda()
    batch = torch.ones(8, 256, device="cuda")

    def infer() -> None:
        with torch.no_grad(), torch.cuda.nvtx.range("inference"):
            for _ in range(30):
                model(batch)
        torch.cuda.synchronize()

    infer()
    if len(sys.argv) > 1:
        with torch.profiler.profile() as profile:
            infer()
        profile.export_chrome_trace(sys.argv[1])


if __name__ == "__main__":
    main()
