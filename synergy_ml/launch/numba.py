"""Kernels of `numba.cuda.jit`."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from synergy_ml.launch.interface import KernelSource, as_dim3, scalar_arguments
from synergy_ml.launch.kernels import Call, Shape, UserKernel
from synergy_ml.launch.streams import cuda_handle, packages_of


class NumbaKernel(UserKernel):
    runtime = "numba"
    compiles_at_launch = True

    def __init__(self, kernel: Any, stream: Any) -> None:
        self.name, self._kernel = str(kernel.py_func.__name__), kernel
        if stream is not None and "numba" not in packages_of(stream):
            from numba import cuda

            stream = cuda.external_stream(cuda_handle(stream))
        self._stream = 0 if stream is None else stream

    def launcher(self, call: Call) -> Callable[..., Any]:
        kernel, stream = self._kernel, self._stream

        def launch(grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0) -> Any:
            return kernel[grid, block, stream, shared_mem](*args)

        return launch

    def shape(self, call: Call, launched: Any) -> Shape:
        sizes = as_dim3(call.grid, "The grid"), as_dim3(call.block, "The block")
        return Shape(*sizes, scalar_arguments(list(parameters(call.args))))

    def source(self, args: Sequence[Any], launched: Any) -> KernelSource | None:
        kernel = self._kernel
        signature = tuple(map(kernel.typeof_pyval, args))
        if signature not in kernel.overloads:  # its types were declared, and the arguments are cast
            signature = list(kernel.overloads)[-1]
        return KernelSource("", kernel.inspect_asm(signature), "ptx")


def parameters(args: Sequence[Any]) -> Iterator[Any]:
    """The compiled kernel's parameters, into which Numba spreads arrays. None is an address."""
    for value in args:
        if isinstance(value, tuple):
            yield from parameters(value)
        elif isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real):
            yield from (value.real, value.imag)
        elif isinstance(value, np.generic) or not hasattr(value, "shape"):
            yield value
        else:
            yield from _array_parameters(value)


def _array_parameters(array: Any) -> tuple[int | None, ...]:
    shape, item_bytes = tuple(array.shape), array.dtype.itemsize
    if hasattr(array, "strides"):
        strides = tuple(array.strides)
    else:  # PyTorch counts in items
        strides = tuple(item_bytes * stride for stride in array.stride())
    return None, None, math.prod(shape), item_bytes, None, *shape, *strides
