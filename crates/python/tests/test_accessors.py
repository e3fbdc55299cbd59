"""A class's own constructor, properties and item methods have their effect once, as in an eager call."""

import collections

import pytest
from graphed_checks import agrees, rand

torch = pytest.importorskip("torch")


class Stored:
    __slots__ = ("value",)


class DoubledInSlot(Stored):
    value = property(lambda self: Stored.value.__get__(self), lambda self, value: Stored.value.__set__(self, 2 * value))


class DoubledInDictionary:
    value = property(lambda self: vars(self)["value"], lambda self, value: vars(self).update(value=2 * value))


def doubling(base):
    class Doubling(base):
        value = property(lambda self: self[0], lambda self, value: self.__setitem__(0, value))

        def __setitem__(self, key, value):
            super().__setitem__(key, 2 * value)

    return lambda: Doubling({0: 0})


class DoubledWhenRead(dict):
    value = property(lambda self: self.items()[0][1], lambda self, value: self.__setitem__(0, value))

    def items(self):
        return [(key, 2 * value) for key, value in super().items()]


RECORDS = {
    "slot": DoubledInSlot,
    "attribute": DoubledInDictionary,
    "dictionary": doubling(dict),
    "ordered dictionary": doubling(collections.OrderedDict),
    "items": DoubledWhenRead,
}
HOLDERS = RECORDS | {"list": doubling(list), "deque": doubling(collections.deque)}


@pytest.mark.parametrize("name", RECORDS)
def test_a_result_is_rebuilt_as_it_was(place, name):
    def make(x):
        result = RECORDS[name]()
        result.value = x + 1
        return result

    def case(wrap):
        function = wrap(make)
        return function, lambda _: function(rand(place, 3)).value

    agrees(place, case, 25)


@pytest.mark.parametrize("name", HOLDERS)
def test_a_variable_is_bound_to_what_its_setter_stored(place, name):
    def case(wrap):
        holder = HOLDERS[name]()
        holder.value = rand(place, 3)

        def step(x):
            holder.value = 0.2 * holder.value + x

        function = wrap(step)
        return function, lambda _: function(rand(place, 3)) or holder.value + 0

    agrees(place, case, 20)


@pytest.mark.parametrize("name", HOLDERS)
def test_a_setting_behind_a_setter_is_guarded(place, name):
    def case(wrap):
        holder = HOLDERS[name]()
        function = wrap(lambda x: x * holder.value)

        def call(number):
            holder.value = number // 15
            return function(rand(place, 3))

        return function, call

    agrees(place, case, 15)


def test_a_property_that_covers_a_slot_is_not_taken_for_a_variable(place):
    class Constant(Stored):
        value = property(lambda _: [2.0])

    def case(wrap):
        constant = Constant()
        function = wrap(lambda x: x * constant.value[0])
        return function, lambda _: function(rand(place, 3))

    agrees(place, case, 25)


def test_tuples_of_every_class_are_rebuilt_as_they_were(place):
    class Scaled(tuple):
        total = None

        def __new__(cls, parts):
            made = super().__new__(cls, [2 * part for part in parts])
            made.total = made[0] + made[1]
            return made

    pair = collections.namedtuple("pair", "first second")

    def case(wrap):
        function = wrap(lambda x: (Scaled([x, x + 1]), pair(x * 3, x.shape), x.max(0)))

        def call(_):
            scaled, named, most = function(rand(place, 3))
            return [*scaled, scaled.total, named.first, named.second.numel(), most.values, most.indices]

        return function, call

    agrees(place, case, 25)
