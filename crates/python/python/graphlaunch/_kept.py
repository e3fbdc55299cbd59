"""What a graph holds on Python's side."""

from dataclasses import dataclass, field

from ._streams import Lender, Stream


@dataclass
class Kept:
    #: Functions, and the buffers that stand for borrowed arrays, by identity.
    objects: dict[int, object] = field(default_factory=dict)
    #: Whose streams a run must follow.
    lenders: tuple[Lender, ...] = ()
    capture_streams: tuple[Stream, ...] = ()
    #: The lender, if there is just one stream to follow.
    only: Lender | None = None

    def keep(self, held: object) -> None:
        self.objects[id(held)] = held

    def follow(self, lenders: tuple[Lender, ...]) -> None:
        self.lenders += tuple(lender for lender in lenders if lender not in self.lenders)
        self.only = self.lenders[0] if len(self.lenders) == 1 and not self.capture_streams else None

    def include(self, other: "Kept") -> "Kept":
        self.objects.update(other.objects)
        self.capture_streams = tuple(dict.fromkeys(self.capture_streams + other.capture_streams))
        self.follow(other.lenders)
        return self
