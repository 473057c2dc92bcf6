"""A GPU that computes nothing, but is as strict as torch is about what is where, and notes every wait.

Its tensors are host tensors with a mark. Kernels are not run and graphs replay nothing, so outputs mean
nothing: the interpreter checks those, but to it the host and the device are one.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from livepath.ops.cuda import opening
from livepath.runtime import gpu_check

GPU, HOST = torch.device("cuda", 1), torch.device("cpu")
_READS = {"tolist", "item", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique"}


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _has(tensor, mark):
    with torch._C.DisableTorchFunction():
        return not tensor.is_meta and hasattr(tensor.untyped_storage(), mark)


class FakeGpu(TorchFunctionMode):
    def __init__(self, total=1 << 30, used_by_others=0, is_checked=False):
        """It cannot pass the check of logits that `--device auto` makes, so by default it is spared."""
        super().__init__()
        self._is_checked = is_checked
        self._total, self._unused = total, total - used_by_others
        self.waits, self.pinned_bytes, self.held, self.graphs = [], 0, 0, []
        self.fault = None  # what every call raises, once a kernel has gone wrong
        self._compiled, self._stream, self._is_capturing = set(), "default", False

    def __enter__(self):
        """Only from here, because transformers, which saves the checkpoints, cannot be imported meanwhile."""
        from triton.runtime import JITFunction
        from triton.runtime.interpreter import InterpretedFunction

        self._patches = monkeypatch = pytest.MonkeyPatch()
        stand_ins = {
            "is_available": lambda: True,
            "current_device": lambda: GPU.index,
            "get_device_capability": lambda: (9, 0),
            "get_device_properties": lambda _: SimpleNamespace(name="Fake GPU", multi_processor_count=132),
            "empty_cache": lambda: None,
            "memory_reserved": lambda _: self.held,
            "mem_get_info": lambda _: (self._unused - self.held, self._total),
            "device": nullcontext,
            "Stream": lambda _: "side",
            "stream": self._on_stream,
            "current_stream": lambda _: SimpleNamespace(query=self._query),
            "current_blas_handle": lambda: None,
            "Event": lambda: SimpleNamespace(record=lambda _: None, synchronize=lambda: None),
            "graph_pool_handle": object,
            "CUDAGraph": lambda: SimpleNamespace(
                capture_begin=self._begin, capture_end=self._end, replay=lambda: None
            ),
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        if not self._is_checked:
            monkeypatch.setattr(gpu_check, "logits_problem", lambda *_: None)
        monkeypatch.setattr(opening, "_interprets", lambda: False)
        for kind in (JITFunction, InterpretedFunction):
            monkeypatch.setattr(kind, "run", lambda *given, **named: self._launch(*given, **named))
        monkeypatch.setattr(torch._C, "_construct_storage_from_data_pointer", _borrowed)
        return super().__enter__()

    def __exit__(self, *error):
        self._patches.undo()
        return super().__exit__(*error)

    @contextmanager
    def _on_stream(self, stream):
        self._stream = stream
        yield
        self._stream = "default"

    def _query(self):
        if self.fault:
            raise RuntimeError(self.fault)

    def _begin(self, pool, capture_error_mode):
        assert self._stream == "side" and not self._is_capturing
        self._is_capturing = True
        self.graphs.append(pool)

    def _end(self):
        assert self._stream == "side" and self._is_capturing
        self._is_capturing = False

    def _launch(self, kernel, *arguments, grid, warmup, **constants):
        self._query()
        assert all(_has(each, "on_gpu") for each in _tensors(arguments)), (
            f"{kernel.__name__} got a host tensor"
        )
        assert min(grid) > 0 and max(grid[1:], default=0) < 65536
        numbers = [each for each in arguments if not isinstance(each, torch.Tensor)]
        key = repr((kernel.__name__, grid, numbers, constants))
        assert key in self._compiled or not self._is_capturing, f"{key} was not compiled on the cold run"
        self._compiled.add(key)

    def _wait(self, name):
        assert not self._is_capturing, f"{name} waits for the GPU during a capture"
        self.waits.append(name)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        given = _tensors((args, kwargs))
        is_there = [_has(each, "on_gpu") for each in given]
        if name == "__get__" and any(is_there) and func.__self__.__name__ in ("device", "is_cuda"):
            return GPU if func.__self__.__name__ == "device" else True
        devices = [torch.device(each) for each in tree_leaves((args, kwargs)) if _is_device(each)]
        assert set(devices) <= {GPU, HOST, torch.device("meta")}
        ends_there = GPU in devices if devices else any(is_there)
        if name in ("to", "cpu", "copy_"):
            source = is_there[name == "copy_"]
            ends_there = (
                is_there[0] if name == "copy_" else name == "to" and (ends_there if devices else is_there[-1])
            )
            if source != ends_there:
                self._transfer(name, given, kwargs)
                kwargs |= {} if name == "copy_" else {"copy": True}
                func, args = (torch.Tensor.to, (args[0], HOST)) if name == "cpu" else (func, args)
        elif any(is_there):
            self._check(name, args, given, is_there)
        is_pinned = kwargs.pop("pin_memory", False)
        args, kwargs = tree_map(lambda each: HOST if _is_gpu(each) else each, (args, kwargs))
        result = func(*args, **kwargs)
        for each in _tensors(result):
            if is_pinned:
                each.untyped_storage().pinned = True
            if ends_there and not _has(each, "on_gpu"):
                each.untyped_storage().on_gpu = True
                self.held += each.nbytes * (name == "zeros")
                if "empty" in name:
                    each.zero_()
        return result

    def _transfer(self, name, given, kwargs):
        if kwargs.get("non_blocking") and any(_has(each, "pinned") for each in given):
            assert not self._is_capturing
            self.pinned_bytes += given[0].nbytes
        else:
            self._wait(name)

    def _check(self, name, args, given, is_there):
        assert name not in ("numpy", "__array__"), "a GPU's tensor was given to NumPy"
        strays = [each for each, there in zip(given, is_there, strict=True) if not there and each.dim()]
        assert not strays, f"{name} mixes the host's tensors with the GPU's"
        indices = args[1] if name in ("__getitem__", "__setitem__") else ()
        indices = indices if isinstance(indices, tuple) else (indices,)
        if name in _READS or any(isinstance(each, list) for each in indices):
            self._wait(name)
        elif name == "__setitem__" and _tensors(indices) and not _tensors(args[2]):
            self._wait(name)  # the number is copied from the host


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "meta"))


def _is_gpu(value):
    return isinstance(value, torch.device) and value == GPU


def _borrowed(address, device, size):
    """Other memory, because no pool keeps the first."""
    assert device == GPU
    return torch.zeros(size, dtype=torch.uint8, device=GPU).untyped_storage()
