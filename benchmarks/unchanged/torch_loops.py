"""PyTorch loops that know nothing of synergy-ml. Each argument names one, which prints a line.

With `profiler` among them, each loop then also runs under `torch.profiler`. With `alternate`, the
launch-bound loop, whose speed differs from process to process, also runs with the parent process
stopped and going in turn.
"""

import json
import math
import os
import signal
import sys
import time

import torch
import triton
import triton.language as tl
from torch.profiler import ProfilerActivity, profile


def _layers(width, count):
    layer = torch.nn.TransformerEncoderLayer(
        width, width // 128, 4 * width, 0.0, batch_first=True, device="cuda", dtype=torch.bfloat16
    )
    return torch.nn.TransformerEncoder(layer, count, enable_nested_tensor=False)


def _tokens(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def training():
    model, batch = _layers(2048, 6), _tokens(8, 1024, 2048)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

    def step():
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()

    return step, 50


def _decoder():
    model, token = _layers(4096, 12), _tokens(1, 1, 4096)
    return torch.no_grad()(lambda: model(token))


def graph():
    step, captured = _decoder(), torch.cuda.CUDAGraph()
    step()
    with torch.cuda.graph(captured):
        step()
    return captured.replay, 600


def launch_bound():
    return _decoder(), 400


@triton.jit
def scaled_sum(first, second, result, count, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < count
    tl.store(result + at, 2 * tl.load(first + at, inside) + tl.load(second + at, inside), inside)


def triton_kernel():
    count = 1 << 26
    vectors = torch.ones(3, count, device="cuda")
    return lambda: scaled_sum[(count // 4096,)](*vectors, count, block=4096), 4000


LOOPS = {each.__name__: each for each in (training, graph, launch_bound, triton_kernel)}


def _timed(step, steps):
    start_s = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start_s) / steps


def _profiled(step, steps):
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        _timed(step, steps)
    events = [each for each in profiler.key_averages() if each.device_time_total]
    return {each.key: [each.count / steps, each.device_time / 1e6] for each in events}


def _alternated(step):
    logarithms = []
    for turn in range(500):
        times_s = {}
        for sent in (signal.SIGSTOP, signal.SIGCONT)[:: -1 if turn % 2 else 1]:
            os.kill(os.getppid(), sent)
            times_s[sent] = _timed(step, 5)
        logarithms.append(math.log(times_s[signal.SIGCONT] / times_s[signal.SIGSTOP]))
    os.kill(os.getppid(), signal.SIGCONT)
    return logarithms


def main(words):
    lines = []
    for name in filter(LOOPS.__contains__, words):
        step, steps = LOOPS[name]()
        _timed(step, steps // 4)
        lines.append((step, {"loop": name, "steps": steps, "step_s": _timed(step, steps)}))
    for step, line in lines:
        if "alternate" in words and line["loop"] == "launch_bound":
            line["alternated"] = _alternated(step)
    for step, line in lines:
        if "profiler" in words:
            line["a_step"] = _profiled(step, min(line["steps"], 100))
        print(json.dumps(line))


if __name__ == "__main__":
    main(sys.argv[1:])
