"""Ordinary Python jobs, each run eagerly, through graphlaunch, as a graph by hand and by `torch.compile`.

Usage: traced_jobs.py JOB [WAY...]. Prints JSON: microseconds a call or a step, and whether the bits are eager's.
A job takes a way, and gives a function that does `count` calls and returns the results to compare.
"""

import json
import math
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import graphlaunch as gl

Run = Callable[[int], Any]
WAYS = ("eager", "graphlaunch", "hand", "compile")
#: The first calls, which include the recording and give the results to compare.
FEW = 100
#: A difference of a few percent shows only in many short runs.
ROUNDS = {"unfit": 25, "training": 7, "linear": 7}
#: Each job, its calls in a timed run, and its ways.
JOBS: dict[str, tuple[Callable[[str], Run], int, tuple[str, ...]]] = {}


def job(count: int, ways: tuple[str, ...] = WAYS) -> Callable[[Callable[[str], Run]], None]:
    return lambda function: JOBS.__setitem__(function.__name__, (function, count, ways))


def by_hand(function: Any) -> Any:
    """The recipe of PyTorch's manual, with a graph for each shape. The warm-up calls count."""
    graphs: dict[object, Any] = {}
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def call(*arguments: Any) -> Any:
        entry = graphs.get(arguments[0].shape, 0)
        if isinstance(entry, int) and entry < 3:
            graphs[arguments[0].shape] = entry + 1
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                result = function(*arguments).detach()
            torch.cuda.current_stream().wait_stream(stream)
            return result
        if isinstance(entry, int):
            graph, inputs = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
            with torch.cuda.graph(graph, pool, stream):
                entry = graphs[arguments[0].shape] = graph, inputs, function(*inputs).detach()
        graph, inputs, output = entry
        for static, argument in zip(inputs, arguments, strict=True):
            static.copy_(argument)
        graph.replay()
        return output.clone()

    return call


def wrapped(way: str, function: Any) -> Any:
    if way == "compile":
        compiled = torch.compile(function, mode="reduce-overhead")

        def call(*arguments: Any) -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(*arguments).clone()

        return call
    return {"eager": lambda same: same, "graphlaunch": gl.graphed, "hand": by_hand}[way](function)


def stepping(way: str, step: Callable[..., Any], *state: Any) -> Run:
    """A loop over `state`. By hand, the graph ends by copying the new state over the old."""
    if way == "graphlaunch":
        return gl.Loop(step, *state).run
    now, graph = list(state), None

    def advance() -> Any:
        result = (compiled if way == "compile" else step)(*now)
        return list(result) if len(now) > 1 else [result]

    compiled: Any = torch.compile(step, mode="reduce-overhead") if way == "compile" else None

    def run(count: int) -> Any:
        nonlocal graph
        for number in range(count):
            if way == "hand" and number == 3 and graph is None:
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    for old, new in zip(now, advance(), strict=True):
                        old.copy_(new)
            if graph is not None:
                graph.replay()
            elif way == "compile":
                torch.compiler.cudagraph_mark_step_begin()
                now[:] = [part.clone() for part in advance()]
            else:
                now[:] = advance()
        return now[0] if len(now) == 1 else now

    return run


@job(500)
def training(way: str) -> Run:
    layers = [torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()
    optimizer = gl.torch.capturable(torch.optim.Adam(model.parameters()))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10_000)
    data = torch.utils.data.TensorDataset(torch.randn(3200, 64), torch.randint(10, (3200,)))
    loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    train = wrapped(way, step)

    def run(count: int) -> Any:
        for _ in range(math.ceil(count / len(loader))):
            for x, y in loader:
                loss = train(x.cuda(), y.cuda())
                scheduler.step()
        return loss

    return run


def serving(way: str, model: Any, requests: list[Any]) -> Run:
    serve = wrapped(way, model)

    def run(count: int) -> Any:
        with torch.no_grad():
            for number in range(count):
                result = serve(requests[number % len(requests)])
        return result

    return run


@job(450)
def bert(way: str) -> Run:
    import transformers

    model = transformers.BertModel(transformers.BertConfig()).cuda().bfloat16().eval()
    requests = [torch.randint(1000, (batch, length), device="cuda") for batch in (1, 2, 4) for length in (16, 32, 64)]
    return serving(way, lambda tokens: model(tokens).last_hidden_state, requests)


@job(1000)
def resnet(way: str) -> Run:
    import torchvision

    model = torchvision.models.resnet18().cuda().eval()
    return serving(way, model, [torch.randn(1, 3, 224, 224, device="cuda") for _ in range(4)])


@job(5000)
def linear(way: str) -> Run:
    return serving(way, torch.nn.Linear(64, 64).cuda(), [torch.randn(1, 64, device="cuda") for _ in range(4)])


@job(100, WAYS[:2])
def unfit(way: str) -> Run:
    """It reads a result back, so it cannot be graphed."""
    model = torch.nn.Sequential(*[torch.nn.Linear(64, 64) for _ in range(16)]).cuda()
    requests = [torch.randn(1, 64, device="cuda") for _ in range(4)]
    return serving(way, lambda x: model(x) * model(x).max().item(), requests)


@job(2000)
def diffusion(way: str) -> Run:
    layers = [part for _ in range(4) for part in (torch.nn.Conv2d(16, 16, 3, padding=1), torch.nn.SiLU())]
    model = torch.nn.Sequential(*layers).cuda().requires_grad_(False)
    betas = torch.linspace(1e-4, 2e-2, 1000, device="cuda")
    kept, embedding = (1 - betas).cumprod(0), torch.randn(1000, 16, 1, 1, device="cuda")

    def denoise(x: Any, t: Any, at: Callable[[Any, Any], Any]) -> Any:
        noise, beta = model(x + at(embedding, t)), at(betas, t)
        mean = (x - beta / (1 - at(kept, t)).sqrt() * noise) / (1 - beta).sqrt()
        return (mean + beta.sqrt() * torch.randn_like(x)).clamp(-3, 3), (t - 1) % 1000

    x = torch.randn(1, 16, 32, 32, device="cuda")
    if way in ("hand", "compile"):
        return stepping(
            way, lambda x, t: denoise(x, t, torch.Tensor.__getitem__), x, torch.tensor([999], device="cuda")
        )
    return stepping(way, lambda x, t: denoise(x, t, lambda table, t: table[t]), x, 999)


@job(4000)
def rk4(way: str) -> Run:
    dt = 0.01

    def slope(u: Any, t: Any) -> Any:
        return (u.roll(-1) - u.roll(2)) * u.roll(1) - u + (8 + t / (1 + t))

    def step(u: Any, t: Any) -> Any:
        k1 = slope(u, t)
        k2 = slope(u + dt / 2 * k1, t + dt / 2)
        k3 = slope(u + dt / 2 * k2, t + dt / 2)
        k4 = slope(u + dt * k3, t + dt)
        t = t + dt
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), t

    start = torch.zeros((), dtype=torch.float64, device="cuda") if way in ("hand", "compile") else 0.0
    return stepping(way, step, torch.rand(4096, device="cuda"), start)


def cupy_loop(way: str, step: Callable[[Any], Any], state: Any) -> Run:
    import cupy

    if way != "hand":
        return stepping(way, step, state)
    stream, pool = cupy.cuda.Stream(), cupy.cuda.MemoryPool()
    # This compiles the kernels.
    step(state)
    with stream, cupy.cuda.using_allocator(pool.malloc):
        stream.begin_capture()
        state[...] = step(state)
        graph = stream.end_capture()

    def run(count: int, pool: object = pool) -> Any:
        for _ in range(count):
            graph.launch()
        return state

    return run


@job(1000, WAYS[:3])
def boltzmann(way: str) -> Run:
    import cupy

    directions = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    weights = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4

    def step(f: Any) -> Any:
        density = f.sum(0)
        ux, uy = (sum(own[axis] * f[i] for i, own in enumerate(directions) if own[axis]) / density for axis in (0, 1))
        speed, following = 1.5 * (ux * ux + uy * uy), cupy.empty_like(f)
        for i, ((cx, cy), weight) in enumerate(zip(directions, weights, strict=True)):
            along = 3 * (cx * ux + cy * uy)
            balance = weight * density * (1 + along + 0.5 * along * along - speed)
            following[i] = cupy.roll(f[i] + 1.2 * (balance - f[i]), (cx, cy), (0, 1))
        return following

    start = np.array(weights)[:, None, None] * (1 + 0.01 * np.random.default_rng(0).random((9, 128, 128)))
    return cupy_loop(way, step, cupy.asarray(start, "float32"))


@job(20_000, WAYS[:3])
def triton_loop(way: str) -> Run:
    from traced_kernels import triton_smoothing

    return stepping(way, triton_smoothing(), torch.rand(4096, device="cuda"))


@job(20_000, WAYS[:3])
def numba_loop(way: str) -> Run:
    from traced_kernels import numba_smoothing

    kernel, cuda = numba_smoothing()
    u, v = (cuda.to_device(np.random.default_rng(0).random(4096, "float32")) for _ in range(2))

    def step(u: Any) -> Any:
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream) if way == "hand" else 0
        kernel[16, 256, stream](u, v)
        kernel[16, 256, stream](v, u)
        return u

    if way != "hand":
        run = stepping(way, step, u)
        return lambda count: run(count).copy_to_host()
    kernel[16, 256](u, v)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(u)
    return lambda count: ([graph.replay() for _ in range(count)], u.copy_to_host())[1]


@job(1, WAYS[:2])
def conjugate_gradients(way: str) -> Run:
    """One call is a whole solve, with a new recording."""
    import cupy
    import cupyx.scipy.sparse as sparse

    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (400, 400))
    matrix = sparse.kronsum(line, line).tocsr()
    b = cupy.asarray(np.random.default_rng(0).random(matrix.shape[0]))

    def step(x: Any, r: Any, p: Any, rr: Any) -> Any:
        q = matrix @ p
        alpha = rr / (p @ q)
        x, r = x + alpha * p, r - alpha * q
        following = r @ r
        return x, r, r + following / rr * p, following

    def is_solved(*state: Any) -> Any:
        return state[3] < 1e-20

    def run(_: int) -> Any:
        state, steps = (cupy.zeros_like(b), b, b, b @ b), 0
        if way == "graphlaunch":
            loop = gl.Loop(step, *state, until=is_solved)
            return loop.run(10_000)[0], np.array(loop.steps)
        while steps == 0 or not is_solved(*state):
            state, steps = step(*state), steps + 1
        return state[0], np.array(steps)

    return run


def llama() -> Any:
    import transformers

    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
    return (
        transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=8, **sizes)).cuda().bfloat16().eval()
    )


@job(256, ("eager", "graphlaunch", "compile"))
def generate(way: str) -> Run:
    """Transformers applies `torch.compile` itself, unless it is told not to."""
    model, prompt = llama(), torch.randint(1000, (1, 16), device="cuda")
    if way == "graphlaunch":
        model.forward = gl.graphed(model.forward)
    options = {"cache_implementation": "static", "disable_compile": way != "compile", "do_sample": False}
    return lambda count: model.generate(prompt, min_new_tokens=count, max_new_tokens=count, **options)


@job(256)
def decode(way: str) -> Run:
    import transformers

    model, prompt = llama(), torch.randint(1000, (1, 16), device="cuda")
    cache = transformers.StaticCache(model.config, max_cache_len=512)

    def step(tokens: Any) -> Any:
        return model(tokens, past_key_values=cache).logits[:, -1:].argmax(-1)

    following = wrapped(way, step)

    def run(count: int) -> Any:
        with torch.no_grad():
            cache.reset()
            tokens = [step(prompt)]
            for _ in range(count):
                tokens.append(following(tokens[-1]))
        return torch.cat(tokens)

    return run


def contents(result: Any) -> object:
    return (
        [contents(part) for part in result]
        if isinstance(result, (list, tuple))
        else np.ravel(result.tolist()).tobytes()
        if hasattr(result, "tolist")
        else None
    )


def timed(run: Run, count: int) -> tuple[float, float, Any]:
    """The seconds until all has run and until it was queued, and the result."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = run(count)
    queued = time.perf_counter()
    torch.cuda.synchronize()
    return time.perf_counter() - start, queued - start, result


def prepare(name: str, way: str) -> Run:
    torch.manual_seed(0)
    run = JOBS[name][0](way)
    if way == "compile":
        run(min(JOBS[name][1], FEW))
    return run


def measure(name: str, runs: dict[str, Run]) -> dict[str, dict[str, Any]]:
    """The ways take turns, since a host's speed drifts."""
    count, results = JOBS[name][1], dict[str, dict[str, Any]]()
    few, seen = min(count, FEW), {}
    times, bursts = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", gl.FallbackWarning)
        for way, run in runs.items():
            torch.manual_seed(0)
            first, _, result = timed(run, few)
            seen[way] = contents(result)
            results[way] = {"first_seconds": first, "first_calls": few, "is_eager": seen[way] == seen.get("eager")}
        for turn in range(ROUNDS.get(name, 3)):
            for way, run in runs.items():
                # Eager code is steady by now, and slow enough to need no long run.
                length = few if way == "eager" and name not in ("generate", "decode") else count
                if length <= FEW or way != "eager" or turn == 0:
                    times[way].append(timed(run, length)[0] / length)
                bursts[way] += [timed(run, 20)[1] / 20 for _ in range(5 if name in ("resnet", "linear") else 0)]
    for way, figures in results.items():
        figures["us"] = 1e6 * statistics.median(times[way])
        figures |= {"host_us": 1e6 * statistics.median(bursts[way])} if bursts[way] else {}
    if ours := results.get("graphlaunch"):
        ours["fallbacks"] = [str(one.message) for one in caught if one.category is gl.FallbackWarning]
        ours["recording_seconds"] = ours["first_seconds"] - 1e-6 * few * ours["us"]
    return results


def main() -> None:
    name, *chosen = sys.argv[1:]
    print(json.dumps(measure(name, {way: prepare(name, way) for way in JOBS[name][2] if not chosen or way in chosen})))


if __name__ == "__main__":
    main()
