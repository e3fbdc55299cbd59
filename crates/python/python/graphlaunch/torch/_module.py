"""What `graphed` makes of a module."""

from typing import Any

import torch

from .._tracing.graphed import Graphed


class GraphedModule(torch.nn.Module):  # type: ignore[misc]
    """Shares all of a module's attributes, so its parameters, hooks, mode and `state_dict` are the module's own."""

    __slots__ = ("_graphed",)
    _graphed: Graphed

    def __init__(self, module: Any) -> None:
        object.__setattr__(self, "__dict__", module.__dict__)
        object.__setattr__(self, "_graphed", Graphed(module))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._graphed._replayer.call(arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graphed.__wrapped__, name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return GraphedModule, (self._graphed.__wrapped__,)

    def __repr__(self) -> str:
        return f"graphed({self._graphed.__wrapped__!r})"


def _delegate(name: str) -> None:
    def method(self: GraphedModule, *arguments: Any, **keywords: Any) -> Any:
        module = self._graphed.__wrapped__
        result = getattr(module, name)(*arguments, **keywords)
        return self if result is module else result

    setattr(GraphedModule, name, method)


# The module's class may have its own way of doing these.
for _name in "forward train to _apply state_dict load_state_dict _save_to_state_dict _load_from_state_dict".split():
    _delegate(_name)
