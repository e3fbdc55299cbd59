"""Code that exists already: captures, changing values and shapes, and control flow on the device."""

from common import ROOT, SCRATCH, Failure, graphlaunch, json_of, output_of, peer, steady, table

PEER = "handwritten/cg.cu"
CONVERTED = "handwritten/converted.cu"
RECAPTURED = "handwritten/recaptured.cu"
C_LIBRARY = [f"-I{ROOT}/c/include", f"-L{ROOT}/c/lib", "-lgraphlaunch", f"-Xlinker=-rpath={ROOT}/c/lib"]


def convergence() -> None:
    plan, right_side = "examples/cg/plan.toml", f"{SCRATCH.name}/b.txt"
    passes = graphlaunch("run", plan, "--output", f"b={right_side}")["loops"][0]["passes"]
    hand = json_of(peer(PEER), 64, right_side)
    if hand["passes"] != passes:
        raise Failure(f"the peer made {hand['passes']} passes, and the plan {passes}")
    ours = 1e6 * steady(plan, "--runs", 21)["auto"]["steady_seconds"]
    best = min(hand["host_check_us"], hand["while_us"])
    header = ["Passes", "Stream", "Graph, host check", "WHILE node", "graphlaunch", "Over stream", "Over the better"]
    row = [
        passes,
        hand["stream_us"],
        hand["host_check_us"],
        hand["while_us"],
        ours,
        hand["stream_us"] / ours,
        best / ours,
    ]
    table("Conjugate gradients on 64 x 64, microseconds a solve", header, [row])


def captures() -> None:
    print("\n### Captures and changes\n\n" + output_of(ROOT / "benches/existing_code"), flush=True)
    print("### Decoding\n\n" + output_of(ROOT / "programs/decode"), flush=True)


def converted() -> None:
    rows = []
    for steps in [1000, 10_000, 50_000]:
        times = json_of(peer(CONVERTED), 64, steps)
        columns = [times[f"{key}_us"] for key in ["stream", "replay", "batched", "converted", "sampled"]]
        rows.append([f"{steps:,}", *(f"{time:.3f}" for time in columns)])
    header = ["Steps", "Stream", "Ready graph", "Batched by hand", "One call", "Sampled and replayed"]
    table("Hotspot 64 in CUDA C++, microseconds a step", header, rows)
    header = ["Stream", "Recaptured by hand", "`loop`", "Flag read by hand", "`loop_until`", "Sampled and replayed"]
    table("A changing argument, and a flag, microseconds a step", header, [list(json_of(peer(RECAPTURED)).values())])
