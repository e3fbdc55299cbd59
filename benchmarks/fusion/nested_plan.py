"""Prints the plan of examples/nested for another depth. A plan's constants cannot drive its nesting."""

import argparse

HEAD = """\
# Nested regions: each of {depth} levels runs four maps, calls the next level, and runs four more. The
# innermost one prints a value, which no CUDA graph can span. Flattening and fusion leave two
# launches, one on each side of that break; with --disable flatten, every level is split on its own.

[constants]
n = 1048576

[buffers]
x = {{ type = "f32", shape = ["n"], random = [-1, 1] }}
y = {{ type = "f32", shape = ["n"] }}

[graphs]
"""

FOUR = """\
  {{ map = "v * 1.01f", with = {{ v = "{source}" }}, to = "y" }},
  {{ map = "v + 0.1f", with = {{ v = "y" }}, to = "y" }},
  {{ map = "fmaxf(v, 0.f)", with = {{ v = "y" }}, to = "y" }},
  {{ map = "tanhf(v)", with = {{ v = "y" }}, to = "y" }},
"""


def plan(depth: int) -> str:
    """The plan's text for this many levels."""
    text = HEAD.format(depth=depth)
    for level in range(1, depth + 1):
        name, source = ("main", "x") if level == 1 else (f"level{level}", "y")
        inner = f'{{ do = "level{level + 1}" }}' if level < depth else '{ print = "y[0]" }'
        text += f"{name} = [\n{FOUR.format(source=source)}  {inner},\n{FOUR.format(source='y')}]\n"
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("depth", type=int, choices=range(1, 33), metavar="DEPTH")
    print(plan(parser.parse_args().depth), end="")
