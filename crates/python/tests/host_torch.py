"""Real PyTorch on the host, captured by `pretend.Session`. All but the capture and the replay is the product's code."""

import contextlib


import torch
from pretend import MACHINE
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from graphlaunch._frameworks.pytorch import PyTorch
from graphlaunch._tracing import call

aten = torch.ops.aten


def is_resident(tensor):
    """What stands for the host's memory is a number that PyTorch makes a tensor of, as in ``u[0] = 1``."""
    return tensor.layout is not torch.strided or not hasattr(tensor.untyped_storage(), "is_on_host")


class Numbers(TorchDispatchMode):
    ignore_compile_internals = classmethod(lambda _: True)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator is aten.lift_fresh.default and arguments[0].dim() == 0:
            arguments[0].untyped_storage().is_on_host = True
        return operator(*arguments, **(keywords or {}))


class Deferring(TorchDispatchMode):
    """As in a real capture, an operator gets its memory at once, and does its work only when the graph is launched."""

    ignore_compile_internals = classmethod(lambda _: True)

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        # A GPU's capture runs no Python, so the tracer must not see this.
        with call._watched.paused() if call._watched else contextlib.nullcontext():
            return self.defer(operator, arguments, keywords or {})

    def defer(self, operator, arguments, keywords):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or operator is aten._unsafe_view.default
        is_on_host = operator.namespace == "profiler" or (tensors and not any(map(is_resident, tensors)))
        if MACHINE.capture is None or is_view or is_on_host:
            result = operator(*arguments, **keywords)
            if is_on_host and isinstance(result, torch.Tensor):
                result.untyped_storage().is_on_host = True
            return result
        if torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError("operation not permitted when stream is capturing")
        copies = {id(tensor): copy_of(tensor) for tensor in tensors}
        originals = {id(copies[id(tensor)]): tensor for tensor in tensors}
        generators = [torch.default_generator, *filter(None, [keywords.get("generator")])]
        states = [generator.get_state() for generator in generators]
        trial = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], (arguments, keywords))
        result = operator(*trial[0], **trial[1])
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        made = {}
        for place, tensor in enumerate(tree_leaves(result)):
            if isinstance(tensor, torch.Tensor) and id(tensor) not in originals:
                storage, made[place] = tensor.zero_().untyped_storage(), alias(tensor)
                MACHINE.note_allocation(storage, storage.data_ptr(), storage.nbytes())
        given = tree_map_only(torch.Tensor, alias, (arguments, keywords))

        def work():
            with torch._C._DisableTorchDispatch(), torch.inference_mode(), torch.autocast("cpu", enabled=False):
                results = tree_leaves(operator(*given[0], **given[1]))
                for place, tensor in made.items():
                    tensor.copy_(results[place])

        if "empty" not in str(operator):
            MACHINE.queue(work)
        return tree_map_only(torch.Tensor, lambda tensor: originals.get(id(tensor), tensor), result)


def copy_of(tensor):
    """With its gaps, since the layout of a result may follow them."""
    is_plain = tensor.layout is torch.strided and not tensor.is_neg() and not tensor.is_conj()
    return alias(tensor, tensor.untyped_storage().clone()) if is_plain else tensor.clone()


def alias(tensor, storage=None):
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage() if storage is None else storage, *layout)


class HostTorch(PyTorch):
    copies_constants = False
    is_resident = staticmethod(is_resident)

    def is_active(self):
        return True

    def is_capturing(self):
        return MACHINE.capture is not None

    def is_resident_device(self, device):
        return True

    def _device(self, ordinal):
        return torch.device("cpu")

    def allocate(self, size, ordinal):
        return self.describe(torch.zeros(size, dtype=torch.uint8))

    def generators(self, ordinal):
        return [torch.default_generator]

    def prepare_for_numbers(self, ordinal):
        pass

    @contextlib.contextmanager
    def watching(self, call):
        with Deferring(), super().watching(call), Numbers():
            yield
