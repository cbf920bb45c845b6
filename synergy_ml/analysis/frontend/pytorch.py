"""What an extension of PyTorch is built with. PyTorch itself is never imported."""

import sysconfig
from pathlib import Path

from synergy_ml.analysis.frontend.tools import in_package

STANDARD = "c++20"
# Without these, conversions between CUDA's narrow floats and PyTorch's are ambiguous.
DEFINES = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "TORCH_EXTENSION_NAME=extension",
)


def has_header(header: str) -> bool:
    return header.startswith(("torch/", "ATen/", "c10/"))


def header_folders() -> list[Path]:
    """Empty if PyTorch is not installed."""
    for top in in_package("torch", "include"):
        return [top, top / "torch/csrc/api/include", Path(sysconfig.get_path("include"))]
    return []
