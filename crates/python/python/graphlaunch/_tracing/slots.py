"""The places where Python keeps a value: variables, attributes and items."""

from __future__ import annotations

from typing import Any

from .trees import Identity, comparable, native_base

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "nothing", "__call__": None})()


class Slot:
    __slots__ = ("path", "holder", "key")

    def __init__(self, path: str, holder: Any, key: Any) -> None:
        #: How the user would spell it, as in ``self.fields['u']``.
        self.path, self.holder, self.key = path, holder, key

    @property
    def place(self) -> tuple[int, object]:
        """The same for two that stand for one place."""
        return id(self.holder), self.key

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def holds(self, value: Any) -> bool:
        now = self.get()
        return now is value or (type(now) is type(value) and _is_same_value(now, value))


def _is_same_value(one: Any, other: Any) -> bool:
    first = comparable(one)
    return not isinstance(first, Identity) and first == comparable(other)


class Entry(Slot):
    """Of a dictionary, which may be a module's globals or an object's attributes."""

    __slots__ = ()

    def get(self) -> Any:
        return dict.get(self.holder, self.key, ABSENT)

    def set(self, value: Any) -> None:
        if value is ABSENT:
            self.holder.pop(self.key, None)
        else:
            # Its own method may keep a copy elsewhere, as an attribute say, but must not change the value again.
            self.holder[self.key] = value
            if self.get() is not value:
                native_base(type(self.holder)).__setitem__(self.holder, self.key, value)  # type: ignore[arg-type]


class Element(Slot):
    """Of a list or a deque."""

    __slots__ = ()

    def get(self) -> Any:
        base = native_base(type(self.holder))  # type: ignore[arg-type]
        return base.__getitem__(self.holder, self.key) if self.key < base.__len__(self.holder) else ABSENT

    def set(self, value: Any) -> None:
        native_base(type(self.holder)).__setitem__(self.holder, self.key, value)  # type: ignore[arg-type]


class Member(Slot):
    """One of `__slots__`. Its key is its descriptor, since a subclass may have a property of the same name."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return self.key.__get__(self.holder)
        except AttributeError:
            return ABSENT

    def set(self, value: Any) -> None:
        if value is not ABSENT:
            self.key.__set__(self.holder, value)
        elif self.get() is not ABSENT:
            self.key.__delete__(self.holder)


class Field(Slot):
    """An attribute that is in no dictionary: a closure's variable, a function's defaults, or a tensor's gradient."""

    __slots__ = ()

    def get(self) -> Any:
        try:
            return object.__getattribute__(self.holder, self.key)
        except (AttributeError, ValueError):
            return ABSENT

    def set(self, value: Any) -> None:
        if value is not ABSENT:
            object.__setattr__(self.holder, self.key, value)
        elif self.get() is not ABSENT:
            object.__delattr__(self.holder, self.key)


class ClassAttribute(Slot):
    __slots__ = ()

    def get(self) -> Any:
        return vars(self.holder).get(self.key, ABSENT)

    def set(self, value: Any) -> None:
        if value is not ABSENT:
            setattr(self.holder, self.key, value)
        elif self.key in vars(self.holder):
            delattr(self.holder, self.key)


class Memory(Slot):
    """A tensor's `data`. Assigning to it binds the same object to other memory."""

    __slots__ = ()

    def get(self) -> Any:
        return self.holder.data

    def set(self, value: Any) -> None:
        self.holder.data = value

    def holds(self, value: Any) -> bool:
        return bool(self.holder.data_ptr() == value.data_ptr())
