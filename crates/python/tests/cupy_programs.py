"""Seeded random steps in CuPy, of the kind that `array_programs` makes for PyTorch."""

import random

import cupy
import numpy as np

_TYPES = ["float32"] * 4 + ["float64", "float16", "int32", "int64", "uint8", "bool"]
_NEW = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {n}", "{n} - {a}", "{a} / (abs({b}) + 1)", "-{a}", "{a} ** 2"],
    *["{a} < {b}", "{n} > {a}", "cp.where({a} > 1, {a}, {b})", "cp.maximum({a}, {b})", "cp.sin({a})", "cp.tanh({a})"],
    *["abs({a}).clip(0, 9).astype('{type}')", "{a}.copy()", "cp.zeros_like({a})", "cp.sqrt(abs({a}))", "{a}[{cut}]"],
    *["cp.roll({a}, {k}, 0)", "cp.roll({a}, (1, {k}), (0, -1))", "cp.concatenate([{a}[1:], {b}[:1]])", "{a}[::-1]"],
    *["cp.stack([{a}, {b}])[1]", "{a}.T", "{a}.reshape(-1)", "{a}.max(0, keepdims=True)", "cp.sort({a}, 0)"],
]
_IN_PLACE = ["{a}[{cut}] = 2", "{a}[{cut}] = {b}[{cut}] > 1", "{a}[{cut}] += 1", "{a} *= {b} > 0", "{a}[0] = {a}[1]"]
_IN_PLACE += ["{a}[1:] = {a}[:-1]", "{a}[..., 1:] -= {b}[..., :-1] * 2", "{a}.fill(1)"]
_CUTS = [":", "1:", ":-1", "1:-1", "::2", "2", "-1"]


def program(seed):
    """Gives the step, a function that makes its first state, and its text."""
    dice = random.Random(seed)
    shape = tuple(dice.choice([5, 6, 7, 9, 13]) for _ in range(dice.randint(1, 2)))
    types = ["float32", *(dice.choice(_TYPES) for _ in range(dice.randint(0, 2)))]

    def first():
        generator = np.random.default_rng(seed)
        return [cupy.asarray((4 * generator.random(shape)).astype(one)) for one in types]

    state = [f"x{number}" for number in range(len(types))]
    scope, names, lines = {"cp": cupy, **dict(zip(state, first(), strict=True))}, list(state), []
    for _ in range(dice.randint(4, 16)):
        is_new, a = dice.random() < 0.75, dice.choice(names[-4:] + names)
        line = dice.choice(_NEW if is_new else _IN_PLACE).format(
            a=a,
            b=dice.choice(names),
            n=dice.choice([2, 0.3, -1.5]),
            k=dice.choice([-2, -1, 1, 3]),
            type=dice.choice(_TYPES),
            cut=", ".join(dice.choice(_CUTS) for _ in range(max(scope[a].ndim, 1))),
        )
        line = f"t{len(names)} = {line}" if is_new else line
        try:
            exec(line, scope)
        except (IndexError, TypeError, ValueError, OverflowError):
            continue
        lines.append(line)
        names += [f"t{len(names)}"] * is_new
    alike = [name for name in names if scope[name].shape == shape]
    # The state stays bounded, so that no NaN hides a difference.
    bounded = "(cp.minimum(abs({a}.astype('f') * 0.75 + {b}.astype('f')), 7) % 5).astype('{type}', order='C')"
    results = [
        bounded.format(a=alike[-1 - number % len(alike)], b=dice.choice(alike), type=type)
        for number, type in enumerate(types)
    ]
    text = "\n    ".join([f"def step({', '.join(state)}):", *lines, f"return {', '.join(results)}"])
    exec(compile(text, f"<program {seed}>", "exec"), own := {"cp": cupy, "__name__": "program"})
    return own["step"], first, text
