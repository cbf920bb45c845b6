"""Triton kernels, with the buffers of everyday.cu. They are compiled without a GPU."""

import triton
import triton.language as tl


@triton.jit
def add(x, z, y, n, size: tl.constexpr):
    at = tl.program_id(0) * size + tl.arange(0, size)
    tl.store(y + at, tl.load(x + at, at < n) + tl.load(z + at, at < n), at < n)


@triton.jit
def silu(p, y, size: tl.constexpr):
    at = tl.program_id(0) * size + tl.arange(0, size)
    value = tl.load(p + at).to(tl.float32)
    tl.store(y + at, value * tl.sigmoid(value))


@triton.jit
def dropout(x, y, seed, size: tl.constexpr):
    at = tl.program_id(0) * size + tl.arange(0, size)
    tl.store(y + at, tl.where(tl.rand(seed, at) > 0.1, tl.load(x + at) / 0.9, 0.0))


@triton.jit
def softmax(x, y, size: tl.constexpr):
    at = tl.program_id(0) * size + tl.arange(0, size)
    row = tl.load(x + at).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, powers / tl.sum(powers, 0))


@triton.jit
def layer_norm(p, q, y, size: tl.constexpr):
    columns = tl.arange(0, size)
    row = tl.load(p + tl.program_id(0) * size + columns).to(tl.float32)
    row -= tl.sum(row, 0) / size
    row *= tl.rsqrt(tl.sum(row * row, 0) / size + 1e-5) * tl.load(q + columns)
    tl.store(y + tl.program_id(0) * size + columns, row)


@triton.jit
def row_sums(x, y, n, size: tl.constexpr):
    total = tl.zeros((size,), tl.float32)
    for first in range(0, n, size):
        total += tl.load(x + tl.program_id(0) * n + first + tl.arange(0, size))
    tl.store(y + tl.program_id(0), tl.sum(total, 0))


@triton.jit
def transpose(x, y, n, size: tl.constexpr):
    rows = tl.program_id(1) * size + tl.arange(0, size)[:, None]
    columns = tl.program_id(0) * size + tl.arange(0, size)[None, :]
    tl.store(y + columns * n + rows, tl.load(x + rows * n + columns))


@triton.jit
def matmul(p, q, y, n, depth, tall: tl.constexpr, wide: tl.constexpr, step: tl.constexpr):
    rows = tl.program_id(1) * tall + tl.arange(0, tall)[:, None]
    columns = tl.program_id(0) * wide + tl.arange(0, wide)[None, :]
    left = p + rows * depth + tl.arange(0, step)[None, :]
    right = q + columns * depth + tl.arange(0, step)[:, None]
    total = tl.zeros((tall, wide), tl.float32)
    for _ in range(0, depth, step):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += step
        right += step
    tl.store(y + rows * n + columns, total)


@triton.jit
def attention(p, q, w, y, queries, keys, tall: tl.constexpr, width: tl.constexpr):
    across = tl.arange(0, width)[None, :]
    rows = tl.program_id(1) * queries + tl.program_id(0) * tall + tl.arange(0, tall)[:, None]
    query = tl.load(p + rows * width + across)
    top, total = tl.full((tall,), -1e30, tl.float32), tl.zeros((tall,), tl.float32)
    result = tl.zeros((tall, width), tl.float32)
    for first in range(0, keys, 64):
        at = (tl.program_id(1) * keys + first + tl.arange(0, 64)[:, None]) * width + across
        scores = tl.dot(query, tl.trans(tl.load(q + at))) * 0.1
        higher = tl.maximum(top, tl.max(scores, 1))
        powers, fading = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
        total, top = total * fading + tl.sum(powers, 1), higher
        result = tl.dot(powers.to(tl.float16), tl.load(w + at), result * fading[:, None])
    tl.store(y + rows * width + across, result / total[:, None])


def _tiles(tall: int, wide: int, step: int, n: int, depth: int) -> dict[str, int]:
    return {"tall": tall, "wide": wide, "step": step, "n": n, "depth": depth}


# Kernel, kind, type of its buffers, grid, warps, and arguments.
LAUNCHES = [
    (add, "stream", "fp32", (65536,), 4, {"n": 1 << 26, "size": 1024}),
    (add, "stream", "fp16", (131072,), 4, {"n": 1 << 27, "size": 1024}),
    (add, "stream", "fp32", (96,), 4, {"n": 98304, "size": 1024}),
    (silu, "activation", "fp16", (131072,), 4, {"size": 1024}),
    (dropout, "activation", "fp32", (65536,), 4, {"seed": 7, "size": 1024}),
    (softmax, "normalisation", "fp32", (16384,), 8, {"size": 4096}),
    (softmax, "normalisation", "fp16", (131072,), 4, {"size": 1024}),
    (layer_norm, "normalisation", "fp16", (32768,), 8, {"size": 4096}),
    (row_sums, "reduction", "fp32", (4096,), 4, {"n": 32768, "size": 1024}),
    (transpose, "transpose", "fp32", (128, 128), 4, {"n": 8192, "size": 64}),
    (matmul, "tensor cores", "fp16", (32, 32), 8, _tiles(128, 128, 64, 4096, 4096)),
    (matmul, "tensor cores", "fp16", (64, 64), 4, _tiles(64, 64, 32, 4096, 4096)),
    (matmul, "tensor cores", "fp16", (8, 8), 4, _tiles(64, 64, 32, 512, 512)),
    (matmul, "tensor cores", "fp16", (448, 1), 4, _tiles(16, 64, 128, 28672, 8192)),
    (matmul, "tensor cores", "fp16", (224, 1), 4, _tiles(128, 128, 64, 28672, 8192)),
    (matmul, "tensor cores", "fp16", (128, 128), 8, _tiles(128, 128, 64, 16384, 128)),
    (matmul, "tensor cores", "fp32", (32, 32), 8, _tiles(128, 128, 32, 4096, 4096)),
    (matmul, "tensor cores", "fp8e5", (32, 32), 8, _tiles(128, 128, 128, 4096, 8192)),
    (attention, "attention", "fp16", (32, 32), 8,
     {"queries": 4096, "keys": 4096, "tall": 128, "width": 64}),
    (attention, "attention", "fp16", (16, 64), 4,
     {"queries": 1024, "keys": 1024, "tall": 64, "width": 128}),
    (attention, "attention", "fp16", (1, 512), 4,
     {"queries": 16, "keys": 4096, "tall": 16, "width": 128}),
]  # fmt: skip
