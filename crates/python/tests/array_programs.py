"""Seeded random steps in PyTorch, with views, aliasing, mixed types and odd sizes.

A step is the text of a function, so a failure can be read. Each line is tried as it is written, and kept if it runs.
"""

import random

import torch

import graphlaunch as gl

_TYPES = ["float32"] * 4 + ["float64", "bfloat16", "float16", "int32", "int64", "uint8", "bool"]
#: These are correctly rounded everywhere, so the simulator has the host's bits for them.
_EXACT = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {n}", "{n} - {a}", "{a} + {n}"] * 2,
    *[
        "-{a}",
        "{a}.abs()",
        "{a} / ({b}.abs() + 1)",
        "{a} / 3",
        "{a} ** 2",
        "{a}.relu()",
        "{a}.clamp(-1, 2)",
        "{a}.floor()",
    ],
    *["{a} < {b}", "{a} >= {n}", "torch.where({a} > 1, {a}, {b})", "torch.maximum({a}, {b})", "{a}.to(torch.{type})"],
    *["{a}.clone()", "{a}.masked_fill({b} > 0, 2)", "torch.zeros_like({a})", "{a}.logical_xor({b})", "{a} % 3"],
]
_LIBRARY = [
    "{a}.sin()",
    "{a}.tanh()",
    "{a}.sigmoid()",
    "F.gelu({a})",
    "F.silu({a})",
    "{a}.abs().sqrt()",
    "{a}.abs() ** 1.7",
]
_LIBRARY += ["{a}.add({b}, alpha=3)", "{a}.clamp(max=4).exp()", "torch.lerp({a}, {b}, 0.3)", "({a}.abs() + 1).rsqrt()"]
_SHIFTS = ["{a}.roll({k}, {axis})", "{a}.roll((1, {k}), (0, -1))", "F.pad({a}, (1, 1), value=2)[..., 2:]"]
_SHIFTS += ["torch.cat([{a}[1:], {b}[:1]])", "torch.stack([{a}, {b}])[{bit}]"]
_SHUFFLES = [
    *["{a}.flip({axis})", "{a}.transpose(0, -1)", "{a}.reshape(-1)", "{a}.reshape({a}.shape[::-1])", "{a}[{cut}]"],
    *["{a}.select({axis}, 0)", "{a}[None]", "torch.cat([{a}, {b}], {axis})", "torch.stack([{a}, {b}], {axis})"],
    *["F.pad({a}[None], (2, 1), mode='{mode}')[0]", "{a}.contiguous()", "{a}.expand(2, *{a}.shape)"],
]
_KEPT = [
    "{a}.amax({axis}, keepdim=True)",
    "{a}.long().cumsum({axis})",
    "{a}.clone().clamp_(0, 5).sort().values",
    "{a}.max()",
]
_IN_PLACE = [
    "{a}[{cut}] = {n}",
    "{a}[{cut}] = {b}[{cut}] * 1",
    "{a}[{cut}] += {n}",
    "{a}.mul_({b} > 0)",
    "{a}.copy_({b} + 1)",
]
_IN_PLACE += [
    "{a}[0] = {a}[1]",
    "{a}[..., -1] = {b}[..., -2] * 1",
    "{a}[1:-1] = {b}[2:] + {b}[:-2]",
    "{a}[..., 1:] -= {b}[..., :-1] * 2",
]
_BARRIERS = ["doubled({a})", "doubled({a} + {b})", "halted({a})", "zeroed({a} * 1)", "zeroed({a})"]


@torch.library.custom_op("array_programs::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x + x


@torch.library.custom_op("array_programs::zero_first", mutates_args=("x",))
def zero_first(x: torch.Tensor) -> None:
    x[(0,) * x.dim()].zero_()


def zeroed(x):
    zero_first(x)
    return x


_NAMES = {"torch": torch, "F": torch.nn.functional, "doubled": doubled, "zeroed": zeroed}
_NAMES["halted"] = gl.eager(lambda x: x.flip(0).clone())


def program(seed, device, *, is_stencil=False, is_exact=True, has_barriers=False):
    """Gives the step, a function that makes its first state, and its text. A stencil can be tiled."""
    dice = random.Random(seed)
    shape = [dice.choice([5, 6, 7, 9, 13]) for _ in range(dice.randint(1, 2 if is_stencil else 3))]
    types = ["float32", *(dice.choice(_TYPES) for _ in range(dice.randint(0, 2)))]

    def first():
        generator = torch.Generator().manual_seed(seed)
        return [(4 * torch.rand(shape, generator=generator)).to(getattr(torch, one)).to(device) for one in types]

    state = [f"x{number}" for number in range(len(types))]
    scope = {**_NAMES, **dict(zip(state, first(), strict=True))}
    names, lines = list(state), []
    choices = (
        [_EXACT, _EXACT, _SHIFTS, _IN_PLACE]
        + [_LIBRARY] * (not is_exact)
        + [_SHUFFLES, _SHUFFLES, _KEPT] * (not is_stencil)
        + [_BARRIERS] * has_barriers
    )
    for _ in range(dice.randint(4, 24)):
        group = dice.choice(choices)
        a = dice.choice(names[-4:] + names)
        cuts = [":", "1:", ":-1", "1:-1", "::2", "1::3", "2", "-1"]
        line = dice.choice(group).format(
            a=a,
            b=dice.choice(names),
            n=dice.choice([2, 0.3, -1.5, 1]),
            k=dice.choice([-2, -1, 1, 3]),
            bit=dice.randint(0, 1),
            axis=dice.randrange(max(scope[a].dim(), 1)),
            type=dice.choice(_TYPES[:7]),
            mode=dice.choice(["reflect", "replicate", "circular"]),
            cut=", ".join(dice.choice(cuts) for _ in range(max(min(scope[a].dim(), 2), 1))),
        )
        line = line if group is _IN_PLACE else f"t{len(names)} = {line}"
        # A write to an expanded array has no defined result.
        if (group is _IN_PLACE and 0 in scope[a].stride()) or not _runs(line, scope):
            continue
        lines.append(line)
        names += [f"t{len(names)}"] * (group is not _IN_PLACE)
    alike = [name for name in names if list(scope[name].shape) == shape]
    # The state stays bounded, so that no NaN hides a difference.
    bounded = "torch.empty_like({x}).copy_(({a}.float() * 0.75 + {b}.float().abs()).clamp(0, 7) % 5)"
    results = [
        bounded.format(x=x, a=alike[-1 - number % len(alike)], b=dice.choice(alike)) for number, x in enumerate(state)
    ]
    others = [] if is_stencil else dice.sample(names, min(3, len(names)))
    text = "\n    ".join([f"def step({', '.join(state)}):", *lines, f"return {', '.join(results + others)}"])
    exec(compile(text, f"<program {seed}>", "exec"), own := {**_NAMES, "__name__": "program"})
    return own["step"], first, text


def _runs(line, scope):
    try:
        exec(line, scope)
    except (RuntimeError, IndexError, TypeError, ValueError, NotImplementedError):
        return False
    return True
