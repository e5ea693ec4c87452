"""A GPU that computes on the CPU. It refuses what CUDA would: mixed devices, and waiting for the host inside a graph.

It shows that tensors are in the right places. It says nothing of kernels, compilation or speed.
"""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pdeherd.models.backbone import decoder_pool
from pdeherd.runtime import acceleration
from pdeherd.training import optimizer
from pdeherd.training.engine import Engine

GPU = torch.device("cuda", 0)
MAY_MIX = {
    "copy_",
    "__getitem__",
    "__setitem__",
    "__set__",
    "view_as",
    "expand_as",
    "_has_compatible_shallow_copy_type",
}
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "unique_consecutive"}
WAITING |= {"new_tensor", "bincount", "masked_select", "linalg_solve", "linalg_cholesky", "linalg_eigh", "linalg_svd"}


def is_there(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def placed(result):
    for tensor in tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


class StandIn(TorchFunctionMode):
    capturing, captures = False, 0

    def wait(self, name):
        assert not self.capturing, f"{name} waits for the host inside a CUDA graph"

    def moved(self, tensor, to_gpu, dtype=None, copy=False):
        crosses = to_gpu != is_there(tensor)
        if crosses:
            self.wait("a copy between devices")
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        return placed(result) if to_gpu else result

    def to(self, tensor, *arguments, copy=False, **named):
        given, there, dtype = [*arguments, *named.values()], is_there(tensor), None
        for each in given:
            if isinstance(each, Tensor):
                there, dtype = is_there(each), each.dtype
            elif isinstance(each, torch.dtype):
                dtype = each
            elif isinstance(each, str | torch.device):
                there = torch.device(each).type == "cuda"
        return self.moved(tensor, there, dtype, copy)

    def __torch_function__(self, function, types, arguments=(), named=None):
        name, named = function.__name__, dict(named or {})
        if name == "__get__":
            attribute, there = function.__self__.__name__, is_there(arguments[0])
            if there and attribute in ("device", "is_cuda", "is_cpu"):
                return {"device": GPU, "is_cuda": True, "is_cpu": False}[attribute]
        if name in ("to", "cpu"):
            return self.to(*arguments, *["cpu"] * (name == "cpu"), **named)
        if name == "pin_memory":
            return arguments[0]
        if (device := named.get("device")) is not None:
            result = function(*arguments, **named | {"device": "cpu"})
            if name in ("tensor", "as_tensor"):
                return self.moved(result, torch.device(device).type == "cuda")
            return placed(result) if torch.device(device).type == "cuda" else result
        inputs = tensors(arguments, named)
        if not any(map(is_there, inputs)):
            return function(*arguments, **named)
        assert name not in ("numpy", "__array__"), "NumPy cannot read a tensor on the GPU"
        here = [each for each in inputs if each.ndim and not is_there(each)]
        index = arguments[1] if name in ("__getitem__", "__setitem__") else ()
        index = index if isinstance(index, tuple) else (index,)
        assert not here or name in MAY_MIX, f"{name} mixes devices"
        assert name != "__getitem__" or is_there(arguments[0]), "the indices are on another device"
        is_uneven = any(isinstance(each, list) or getattr(each, "dtype", None) == torch.bool for each in index)
        is_uneven |= name == "repeat_interleave" and len(inputs) > 1
        if name in WAITING or is_uneven or (here and not name.endswith("_as")):
            self.wait(name)
        result = function(*arguments, **named)
        return result if name in MAY_MIX and not is_there(inputs[0]) else placed(result)


def unwatched(function):
    """For torch's own functions that ask C++ where a tensor is."""

    def call(*arguments, **named):
        with torch._C.DisableTorchFunction():
            return function(*arguments, **named)

    return call


@contextmanager
def stand_in_gpu():
    mode, autocast = StandIn(), torch.autocast.__init__

    def replay(self, work):
        self.calls += 1
        mode.capturing = self.calls > 1
        mode.captures += mode.capturing
        try:
            return work()
        finally:
            mode.capturing = False

    def prepare(self):
        self._accelerate(cpu=True)
        return self.task

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(acceleration.default_device, "__code__", (lambda: torch.device("cuda", 0)).__code__)
        patch.setattr(acceleration.CudaGraph, "__init__", lambda self, *_, **__: vars(self).update(calls=0))
        patch.setattr(acceleration.CudaGraph, "__call__", replay)
        patch.setattr(torch.cuda, "device", lambda _: nullcontext())
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(decoder_pool, "free_bytes", lambda _: 1 << 30)
        patch.setenv("CC", "none")
        patch.setattr(Engine, "_prepare", prepare)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda *_: True)
        patch.setattr(torch.nn.utils, "clip_grad_norm_", unwatched(torch.nn.utils.clip_grad_norm_))
        patch.setattr(optimizer, "adamw", unwatched(optimizer.adamw))
        patch.setattr(torch.autocast, "__init__", lambda self, _, *rest, **named: autocast(self, "cpu", *rest, **named))
        with mode:
            yield mode
