"""Fake CUDA tensors that hold values, so that a machine with no GPU takes the code's GPU branches to their results.

torch's own FakeTensorMode has no values, which decoding needs, and no backward pass without a driver. Here Python sees
`cuda:0`, torch's core sees `cpu:1`, and the CPU computes. As on a GPU, mixing devices is an error, NumPy cannot read a
tensor, random numbers have their own stream, products round otherwise, and cuDNN's recurrent layers have no backward
pass in eval mode. No CUDA kernel runs.
"""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
SHOWN, HIDDEN, CPU = torch.device("cuda", 0), torch.device("cpu", 1), torch.device("cpu")

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm.default, aten.addmm.default, aten.bmm.default, aten.convolution.default}


class FakeCudaTensor(Tensor):
    device, is_cuda, is_cpu = SHOWN, True, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        fake = Tensor._make_wrapper_subclass(cls, held.shape, device=HIDDEN, **layout)
        fake.held = held
        return fake

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError("a fake CUDA tensor was used outside fake_cuda()")

    def __repr__(self):
        return f"FakeCudaTensor({list(self.shape)})"

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")


def _each(change, value):
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_each(change, part) for part in value)
    return value


class _Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()

    def seed(self, seed):
        self.generator.manual_seed(seed + 1)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, fakes, plain = dict(kwargs or {}), {}, []

        def unwrap(tensor):
            if not isinstance(tensor, FakeCudaTensor):
                plain.append(tensor)
                return tensor
            fakes[id(tensor.held)] = tensor
            return tensor.held

        held, named = _each(unwrap, args), {key: _each(unwrap, value) for key, value in kwargs.items()}
        if not fakes and kwargs.get("device") != HIDDEN:
            return func(*args, **kwargs)
        if fakes and plain and func is not aten.copy_.default:
            _refuse_mixing(func, args, plain)
        stays = named.get("device") in (None, HIDDEN)
        result = self._compute(func, held, named | ({"device": CPU} if "device" in named else {}))
        if func._schema.is_mutable:
            for fake in fakes.values():
                if (fake.shape, fake.stride()) != (fake.held.shape, fake.held.stride()):
                    with torch.no_grad():
                        fake.data = FakeCudaTensor(fake.held)
            return _each(lambda tensor: fakes.get(id(tensor), tensor), result)
        # A view made in inference mode is an inference tensor only if its base is.
        with torch.inference_mode(args[0].is_inference() if func.is_view else torch.is_inference_mode_enabled()):
            return _each(FakeCudaTensor, result) if stays else result

    def _compute(self, func, args, kwargs):
        if func in _PRODUCTS and args[0].dtype == torch.float32:
            return func(*_each(Tensor.double, args), **kwargs).float()
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            result = func(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result


def _refuse_mixing(func, args, plain):
    """CUDA takes from the CPU only single numbers to read, and the indices of a tensor of its own."""
    indices = args[1] if func.overloadpacket in _INDEXING and isinstance(args[0], FakeCudaTensor) else ()
    for tensor in plain:
        is_written = func._schema.is_mutable and tensor is args[0]
        if is_written or (tensor.ndim and not any(tensor is index for index in indices)):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got cuda:0 and cpu")


def _is_cuda(value):
    return isinstance(value, torch.device | str) and str(value).startswith("cuda")


class _Names(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is Tensor.pin_memory:
            return args[0]
        if func is Tensor.new_tensor and isinstance(args[0], FakeCudaTensor):
            return torch.tensor(args[1], **{"dtype": args[0].dtype} | kwargs).to(HIDDEN)
        if func is Tensor.__getitem__ or func is Tensor.__setitem__:
            args = (args[0], _as_tensors(args[1]), *args[2:])
        if func is Tensor.to:
            args = tuple(HIDDEN if _is_cuda(each) else each for each in args)
        if _is_cuda(kwargs.get("device")) and func is not torch._C._nn._parse_to:
            if func in (torch.tensor, torch.as_tensor):
                return func(*args, **kwargs | {"device": None}).to(HIDDEN)
            kwargs = kwargs | {"device": HIDDEN}
        result = func(*args, **kwargs)
        if func in (torch.lstm, torch.gru) and result[0].is_cuda and result[0].requires_grad:
            is_training = args[6]
            if torch.backends.cudnn.enabled and not is_training:
                result[0].register_hook(_refuse_backward)
        return result


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def _as_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_as_tensors, index))
    return torch.as_tensor(index) if isinstance(index, list | np.ndarray) else index


@contextmanager
def fake_cuda():
    """A machine with one GPU. Autocast follows the CPU's lists of operations."""
    kernels = _Kernels()
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda device=None: "fake GPU",
        "is_bf16_supported": lambda including_emulation=True: True,
        "mem_get_info": lambda device=None: (2**34, 2**34),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "default_generators": (kernels.generator,),
        "manual_seed_all": kernels.seed,
        "get_rng_state": lambda device: kernels.generator.get_state(),
        "set_rng_state": lambda state, device: kernels.generator.set_state(state),
    }
    with ExitStack() as stack:
        _use_default_numerics(stack)
        stack.enter_context(patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        stack.enter_context(patch.multiple(torch.cuda, **answers))
        for name in ("autocast", "is_autocast_enabled", "get_autocast_dtype"):
            stack.enter_context(patch.object(torch, name, _for_the_cpu(getattr(torch, name))))
        # Module.to would put new data into its old parameters, whose type cannot change.
        stack.enter_context(patch.object(torch.__future__, "_overwrite_module_params_on_conversion", True))
        stack.enter_context(_Names())
        stack.enter_context(kernels)
        yield


def _use_default_numerics(stack):
    """As in a new process. What `choose_device` then sets is undone at the end."""
    cuda = torch.backends.cuda
    stack.enter_context(patch.dict(os.environ))
    stack.enter_context(torch.backends.cudnn.flags(enabled=True))
    stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
    torch.set_deterministic_debug_mode("default")
    stack.callback(setattr, cuda.matmul, "allow_tf32", cuda.matmul.allow_tf32)
    for kind in ("flash", "mem_efficient", "cudnn"):
        stack.callback(getattr(cuda, f"enable_{kind}_sdp"), getattr(cuda, f"{kind}_sdp_enabled")())
        getattr(cuda, f"enable_{kind}_sdp")(True)


def _for_the_cpu(function):
    return lambda device_type="cpu", *args, **kwargs: function("cpu", *args, **kwargs)
