"""Emulated GPUs on a CPU-only torch: cuda:0, cuda:1 and mps.

Tensors keep real values, and a device is a tag on their storage. What a real GPU refuses is
refused, and each wait for the device is counted. docs/gpu.md says what this cannot see.

    with fake_cuda() as gpu:
        ...
    gpu.syncs  # waits for the device, by "file:line"
"""

import contextlib
import sys
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU, MPS = torch.device("cpu"), torch.device("mps", 0)
RealGenerator = torch.Generator


def _names(text):
    return frozenset(text.split())


# Their result, or its shape, is read on the host.
_WAITS = _names(
    "item tolist __bool__ __float__ __int__ __index__ __format__ __repr__ __contains__ equal "
    "allclose nonzero argwhere unique unique_consecutive masked_select bincount is_nonzero"
)
_FROM_DATA = _names("tensor as_tensor asarray new_tensor")
_MAY_MIX = _names("view_as expand_as reshape_as _has_compatible_shallow_copy_type __set__ backward")
# Elementwise operators take a CPU tensor of no dimensions as a number.
_TAKE_SCALARS = _names(
    "add sub rsub mul div truediv rdiv floordiv floor_divide remainder mod pow rpow eq ne lt le gt "
    "ge and or xor maximum minimum where fill masked_fill"
)
_RANDOM = _names(
    "rand randn randint randperm rand_like randn_like randint_like normal uniform bernoulli "
    "multinomial exponential random dropout"
)
_PRODUCTS = _names("linear matmul mm bmm addmm baddbmm einsum")
_CONVOLUTIONS = _names("conv1d conv2d conv3d conv_transpose1d conv_transpose2d")


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def device_of(tensor):
    """Also once the emulation has ended."""
    return getattr(_storage(tensor), "emulated", CPU)


def on_gpu(tensor):
    return device_of(tensor) != CPU


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _is_library(frame):
    name = frame.f_code.co_filename
    return name == __file__ or ("site-packages" in name and "/policytune/" not in name)


def _caller():
    frame = sys._getframe(1)
    while frame.f_back and _is_library(frame):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _allows_tf32(name):
    if name in _PRODUCTS:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return name in _CONVOLUTIONS and torch.backends.cudnn.conv.fp32_precision == "tf32"


class _AnyGenerator(type(RealGenerator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, RealGenerator)


class Generator(RealGenerator, metaclass=_AnyGenerator):
    def __new__(cls, device="cpu"):
        self = RealGenerator.__new__(cls)
        self._device = torch.device(device)
        return self

    def __init__(self, device="cpu"): ...

    @property
    def device(self):
        return self._device

    def get_state(self):
        """Each kind of device has a state of another size."""
        padding = ["cpu", "cuda", "mps"].index(self._device.type)
        return torch.cat([super().get_state(), torch.zeros(padding, dtype=torch.uint8)])

    def set_state(self, state):
        if on_gpu(state) or len(state) != len(self.get_state()):
            raise RuntimeError("RNG state must be a CPU ByteTensor of this generator's size")
        return super().set_state(state[: len(super().get_state())].clone())


class FakeGPU(TorchFunctionMode):
    def __init__(self, n_gpus):
        super().__init__()
        self.syncs = Counter()  # by "file:line"
        self.tf32 = Counter()  # products and convolutions that a real GPU may round, likewise
        self.used = set()  # the devices that have held a tensor
        self.worked = set()  # those that have done a product or a convolution
        self.current = 0  # what a bare "cuda" means
        devices = [*(torch.device("cuda", index) for index in range(n_gpus)), MPS]
        self.generators = {device: Generator(device) for device in devices}

    def resolve(self, device):
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
        if device.type not in ("cuda", "mps"):
            return device
        if device.index is None:
            device = MPS if device.type == "mps" else torch.device("cuda", self.current)
        if device not in self.generators:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return device

    def wait(self, *_):
        self.syncs[_caller()] += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as") and isinstance(args[0], Tensor):
            return self._move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        if name in _FROM_DATA:
            return self._from_data(func, name, args, kwargs)
        inputs = args[:1] if name == "__deepcopy__" else _tensors([*args, *kwargs.values()])
        device = self._device_of_call(name, inputs, args, kwargs)
        if kwargs.get("device") is not None:
            device = self.resolve(kwargs["device"])
            kwargs["device"] = CPU if device in self.generators else device
        kwargs.pop("pin_memory", None)
        generator = kwargs.get("generator")
        if generator is not None and self.resolve(generator.device) != device:
            raise RuntimeError(f"Expected a generator on {device}, not {generator.device} ({name})")
        if device not in self.generators:
            return func(*args, **kwargs)
        self._inspect(name, device, args, kwargs)
        if generator is None and name.strip("_") in _RANDOM:
            with self._drawing_on(device):
                return self._place(func(*args, **kwargs), device)
        return self._place(func(*args, **kwargs), device)

    def _attribute(self, getter, tensor):
        device, field = device_of(tensor), getattr(getter.__self__, "__name__", "")
        if device == CPU:
            return getter(tensor)
        if field in ("is_cpu", "is_cuda", "is_mps"):
            return field == f"is_{device.type}"
        return device if field == "device" else self._place(getter(tensor), device)

    def _place(self, result, device):
        if device in self.generators:
            for tensor in _tensors([result]):
                if device == MPS and tensor.dtype == torch.float64:
                    raise TypeError("The MPS framework doesn't support float64")
                _storage(tensor).emulated = device
                self.used.add(device)
        return result

    def _device_of_call(self, name, inputs, args, kwargs):
        """Where the result belongs. Raises if the inputs may not meet."""
        devices = [device_of(tensor) for tensor in inputs]
        device = next((device for device in devices if device != CPU), CPU)
        if device == CPU or name == "__set__":
            return CPU
        if name in ("__getitem__", "__setitem__"):
            self._check_indexing(*args)
            return devices[0]
        if name == "copy_":
            if devices[0] != devices[1]:
                self._transfer(devices[0], kwargs.get("non_blocking"))
            return devices[0]
        if name in _MAY_MIX:
            return devices[0]
        in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        operator = name.strip("_").removeprefix("i" if name.startswith("__i") else "")
        for place, (tensor, other) in enumerate(zip(inputs, devices, strict=True)):
            is_number = other == CPU and tensor.ndim == 0 and not (in_place and place == 0)
            if other != device and not (is_number and operator in _TAKE_SCALARS):
                raise RuntimeError(
                    f"Expected all tensors to be on the same device, but {name} found {device} "
                    f"and {other}"
                )
        return device

    def _check_indexing(self, tensor, index, *value):
        device, parts = device_of(tensor), index if isinstance(index, tuple) else (index,)
        arrays = [x for x in parts if isinstance(x, list | np.ndarray | Tensor)]
        for array in arrays:
            where = device_of(array) if isinstance(array, Tensor) else CPU
            if where not in (CPU, device) and array.ndim:
                raise RuntimeError("indices should be either on cpu or on the same device")
            is_mask = isinstance(array, Tensor) and array.dtype == torch.bool
            fills = is_mask and len(arrays) == 1 and value and not isinstance(value[0], Tensor)
            is_number = isinstance(array, Tensor) and array.ndim == 0
            if (where != CPU) if is_number else (where != device or (is_mask and not fills)):
                self.wait()
            if fills:  # torch turns it into masked_fill_
                return
        if not value:
            return
        scatters = any(np.ndim(x) if isinstance(x, list) else x.ndim for x in arrays)
        source = device_of(value[0]) if isinstance(value[0], Tensor) else CPU
        has_shape = isinstance(value[0], Tensor) and value[0].ndim > 0
        if source != device and scatters and has_shape:
            raise RuntimeError("Expected all tensors to be on the same device (index_put)")
        if source != device and (scatters or has_shape or source != CPU):
            self.wait()

    def _inspect(self, name, device, args, kwargs):
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError(f"can't convert {device} device type tensor to numpy")
        if device == MPS and (name.startswith("_fused_") or name == "special_log_ndtr"):
            raise NotImplementedError(f"{name} is not promised on mps")
        repeats = args[1] if len(args) > 1 else kwargs.get("repeats", *args[:1] or [None])
        by_tensor = name == "repeat_interleave" and isinstance(repeats, Tensor)
        unsized = (by_tensor and "output_size" not in kwargs) or (name, len(args)) == ("where", 1)
        if name in _WAITS or name == "numpy" or unsized:
            self.wait()
        if name in _PRODUCTS or name in _CONVOLUTIONS:
            self.worked.add(device)
        if device.type == "cuda" and _allows_tf32(name):
            self.tf32[_caller()] += 1

    def _transfer(self, target, non_blocking):
        if target == MPS and non_blocking:
            raise RuntimeError("A non-blocking copy to mps may read its source after it is freed")
        if target == CPU or not non_blocking:
            self.wait()

    def _move(self, name, tensor, *args, **kwargs):
        source = device_of(tensor)
        target = {"cpu": CPU, "cuda": torch.device("cuda", self.current)}.get(name, source)
        dtype = kwargs.get("dtype")
        for argument in (*args, kwargs.get("device")):
            if isinstance(argument, Tensor):
                target, dtype = device_of(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif isinstance(argument, str | torch.device) or type(argument) is int:
                target = self.resolve(argument)
        if target.type == "meta" or source == target == CPU:
            return getattr(tensor, name)(*args, **kwargs)
        if target != source:
            self._transfer(target, kwargs.get("non_blocking") or any(x is True for x in args))
        copy = target != source or kwargs.get("copy", False)
        layout = kwargs.get("memory_format", torch.preserve_format)
        return self._place(
            tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), target
        )

    def _from_data(self, func, name, args, kwargs):
        data = args[name == "new_tensor"] if args else kwargs["data"]
        source = device_of(data) if isinstance(data, Tensor) else CPU
        target = device_of(args[0]) if name == "new_tensor" else source
        if kwargs.get("device") is not None:
            target = self.resolve(kwargs["device"])
            kwargs["device"] = CPU if target in self.generators else target
        if isinstance(data, list | tuple):
            for _ in filter(on_gpu, _tensors(data)):
                self.wait()
        result = func(*args, **kwargs)
        if target != source and target.type != "meta":
            self.wait()
            result = result.clone() if name in ("as_tensor", "asarray") else result
        return self._place(result, target)

    @contextlib.contextmanager
    def _drawing_on(self, device):
        """Each device has a global generator of its own."""
        own, host = self.generators[device], torch.default_generator
        before = host.get_state()
        host.set_state(RealGenerator.get_state(own))
        try:
            yield
        finally:
            RealGenerator.set_state(own, host.get_state())
            host.set_state(before)

    def set_device(self, device):
        self.current = self.resolve(device).index

    @contextlib.contextmanager
    def selecting(self, device):
        before = self.current
        self.set_device(device)
        try:
            yield
        finally:
            self.current = before


@contextlib.contextmanager
def fake_cuda(n_gpus=2):
    gpu, autocast = FakeGPU(n_gpus), torch.autocast

    def available():  # libraries would go on to ask the driver
        return not _is_library(sys._getframe(1))

    def get_rng_state(device="cuda"):
        return gpu.generators[gpu.resolve(device)].get_state()

    def set_rng_state(state, device="cuda"):
        gpu.generators[gpu.resolve(device)].set_state(state)

    def properties(device="cuda"):
        return SimpleNamespace(name=f"Emulated GPU {gpu.resolve(device).index}", total_memory=8e9)

    stand_ins = {
        "cuda.is_available": available,
        "cuda.device_count": lambda: n_gpus,
        "cuda.current_device": lambda: gpu.current,
        "cuda.set_device": gpu.set_device,
        "cuda.device": gpu.selecting,
        "cuda.synchronize": gpu.wait,
        "cuda.get_device_properties": properties,
        "cuda.get_device_name": lambda device="cuda": properties(device).name,
        # A megabyte if that device has been used, to show which was asked about.
        "cuda.max_memory_reserved": lambda device="cuda": 1e6 * (gpu.resolve(device) in gpu.used),
        "cuda.default_generators": tuple(gpu.generators.values())[:n_gpus],
        "cuda.get_rng_state": get_rng_state,
        "cuda.set_rng_state": set_rng_state,
        "backends.mps.is_available": available,
        "mps.get_rng_state": lambda device=MPS: get_rng_state(MPS),
        "mps.set_rng_state": lambda state, device=MPS: set_rng_state(state, MPS),
        "mps.manual_seed": gpu.generators[MPS].manual_seed,
        "Generator": Generator,
        "autocast": lambda device_type, *args, **kwargs: autocast("cpu", *args, **kwargs),
    }
    with contextlib.ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"torch.{name}", stand_in))
        yield stack.enter_context(gpu)
