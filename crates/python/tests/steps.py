"""Step functions in every style, for any array library.

Each case takes `new`, which makes an array from numbers, and gives the step, its arguments, and a function that lists
all that its author could look at afterwards.
"""

import collections
import dataclasses
import functools
import itertools
import random
import sys
import types
import weakref

import numpy as np

BATCHED, PLAIN = {}, {}


def batched(case):
    BATCHED[case.__name__] = case
    return case


def plain(reason):
    def add(case):
        PLAIN[case.__name__] = (case, reason)
        return case

    return add


@batched
def in_place(new):
    def step(u):
        u += 1

    u = new([0, 1])
    return step, [u], lambda: [u]


@batched
def returns_its_state(new):
    u = new([0, 1])
    return lambda u: u * -1 + 3 * u * 0.5 + 1, [u], lambda: [u]


@batched
def returns_two_in_the_other_order(new):
    def step(old, spare):
        spare[:] = old + 1
        return spare, old

    u, v = new([0, 1]), new([5, 5])
    return step, [u, v], lambda: [u, v]


@batched
def returns_a_dictionary(new):
    return lambda s: {"x": s["x"] + s["v"], "v": s["v"] + 1}, [{"x": new([0]), "v": new([1])}], list


@batched
def rebinds_in_a_closure(new):
    first = u = new([0, 1])

    def step():
        nonlocal u
        u += 1
        u = u + 2

    return step, [], lambda: [first, u]


@batched
def rebinds_a_global_in_a_helper(new):
    module = types.ModuleType("solver")
    exec("def advance():\n    global u\n    u = u + 1", vars(module))
    module.u = new([0])
    return lambda: module.advance(), [], lambda: [module.u]


@batched
def rebinds_in_a_module_that_it_imports(new):
    module = sys.modules["made_up_solver"] = types.ModuleType("made_up_solver")
    module.u = new([0])

    def step():
        import made_up_solver

        made_up_solver.u = made_up_solver.u + 1

    return step, [], lambda: [module.u]


@batched
def rebinds_in_a_module_named_like_a_standard_one(new):
    module = sys.modules["wave"] = types.ModuleType("wave")
    module.__file__, module.u, module.one = "wave.py", new([0]), new([1])
    exec("def advance(one):\n    global u\n    u = u + one", vars(module))
    return module.advance, [module.one], lambda: [module.u]


@batched
def rebinds_in_a_class_of_no_module_behind_a_weak_reference(new):
    scope = {}
    exec("class Solver: pass", scope)
    solver, one = scope["Solver"](), new([1])
    type(solver).u, proxy = new([0]), weakref.proxy(solver)
    return lambda: setattr(proxy.__class__, "u", proxy.u + one), [], lambda: [solver.u]


@batched
def leapfrogs_in_slots(new):
    @dataclasses.dataclass(slots=True)
    class Wave:
        before: object
        now: object

        def step(self):
            self.before, self.now = self.now, 2 * self.now + self.before * -1 + 1

    wave = Wave(new([0]), new([1]))
    return wave.step, [], lambda: [wave.before, wave.now]


@batched
def rotates_three(new):
    first = [new([0]), new([1]), new([2])]
    ring = collections.deque(first)

    def step(ring):
        ring[1][:] = ring[0] + 1
        ring.rotate(-1)

    return functools.partial(step, ring), [], lambda: [*first, *ring]


@batched
def alternates_by_a_flag(new):
    own = types.SimpleNamespace(fields=(new([0]), new([0])), side=0)

    def step():
        own.fields[1 - own.side][:] = own.fields[own.side] + own.side
        own.side ^= 1

    return step, [], lambda: [*own.fields, own.side]


@batched
def keeps_a_view_of_what_it_rebinds(new):
    own = types.SimpleNamespace(u=new([0, 1, 2]))
    own.tail = own.u[1:]

    def step():
        tail = own.tail
        tail += 1
        own.u = own.u + 1
        own.tail = own.u[1:]

    return step, [], lambda: [own.u, own.tail]


@batched
def makes_its_arrays_when_first_called(new):
    class Lazy:
        u = None

        def __call__(self):
            Lazy.u = new([7]) if Lazy.u is None else Lazy.u + 1

    return Lazy(), [], lambda: [Lazy.u]


@batched
def advances_the_time(new):
    class Clock:
        def __init__(self):
            self.u, self.time = new([0]), 0.0

        def step(self):
            self.u += self.time
            self.time += 0.5

    clock = Clock()
    return clock.step, [], lambda: [clock.u, clock.time]


@batched
def does_more_now_and_then(new):
    u, calls = new([0]), [0]

    def step():
        nonlocal u
        calls[0] += 1
        u += 100 if calls[0] % 500 == 0 else 1

    return step, [], lambda: [u, calls[0]]


@plain("frames")
def keeps_every_state(new):
    frames = [new([0])]
    return lambda: frames.append(frames[-1] + 1), [], lambda: frames


@plain("counter")
def counts_in_an_iterator(new):
    counter = itertools.count()
    return lambda u: u + next(counter), [new([0])], lambda: [next(counter)]


@plain("signs")
def takes_from_a_generator(new):
    signs = (1 if number % 17 else -1 for number in itertools.count())
    return lambda u: u + next(signs), [new([0])], list


@plain("time")
def counts_in_numpy(new):
    time = np.zeros(1)

    def step(u):
        time[0] += 1
        return u + float(time[0])

    return step, [new([0])], lambda: [time[0]]


@plain("random")
def draws_from_python(new):
    random.seed(1)
    return lambda u: u + random.randrange(9), [new([0])], list


@plain("generator")
def draws_from_numpy(new):
    generator = np.random.default_rng(1)
    return lambda u: u + int(generator.integers(9)), [new([0])], list


@batched
def rotates_too_many(new):
    ring = [new([number]) for number in range(9)]

    def step():
        ring[0] += 1
        ring.append(ring.pop(0))

    return step, [], lambda: ring


@plain(r"steps\.py:\d+")
def reads_back(new):
    own = types.SimpleNamespace(u=new([0]))

    def step():
        own.u = own.u + 1
        own.u += 2 if own.u.item() > 20 else 1

    return step, [], lambda: [own.u]
