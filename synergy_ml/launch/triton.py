"""Kernels of `triton.jit`, also under `autotune` and `heuristics`."""

from collections.abc import Callable, Sequence
from typing import Any

from synergy_ml.launch.interface import KernelSource, as_dim3, scalar_arguments
from synergy_ml.launch.kernels import Call, Shape, UserKernel
from synergy_ml.launch.streams import cuda_handle, packages_of


class TritonKernel(UserKernel):
    """A launch returns the compiled kernel, which knows its code, constants and warps."""

    runtime = "triton"
    compiles_at_launch = True

    def __init__(self, kernel: Any, stream: Any) -> None:
        function = self._kernel = kernel
        while hasattr(function, "fn"):
            function = function.fn
        self.name = str(function.__name__)
        if stream is not None and "torch" not in packages_of(stream):
            import torch

            stream = torch.cuda.ExternalStream(cuda_handle(stream))
        self._stream = stream

    def launcher(self, call: Call) -> Callable[..., Any]:
        kernel, stream = self._kernel, self._stream

        def launch(grid: Any, block: Any, args: Sequence[Any], /, **options: Any) -> Any:
            return kernel[(grid,) if isinstance(grid, int) else grid](*args, **options)

        if stream is None:
            return launch
        import torch

        def launch_on_stream(*arguments: Any, **options: Any) -> Any:
            with torch.cuda.stream(stream):
                return launch(*arguments, **options)

        return launch_on_stream

    def shape(self, call: Call, launched: Any) -> Shape:
        types, metadata = launched.src.signature, launched.metadata
        names = list(types)
        values = {names[path[0]]: v for path, v in launched.src.constants.items() if len(path) == 1}
        values |= dict(zip(names, call.args, strict=False)) | dict(call.options)
        grid = call.grid(values) if callable(call.grid) else call.grid
        passed = []
        for name, kind in types.items():
            if not isinstance(kind, str) or kind.startswith("tensordesc"):
                break  # it spreads over several parameters, so the later positions are unknown
            if kind != "constexpr":
                passed.append(values.get(name))
        block = metadata.num_warps * metadata.target.warp_size, 1, 1
        return Shape(as_dim3(grid, "The grid"), block, scalar_arguments(passed))

    def source(self, args: Sequence[Any], launched: Any) -> KernelSource | None:
        return KernelSource("", launched.asm["ptx"], "ptx") if "ptx" in launched.asm else None
