"""A plain PyTorch loop that saves energy, on random data. It also runs under torchrun."""

import os

import torch
import torch.distributed as dist

import synergy_ml as sy

on_gpu = torch.cuda.is_available()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if on_gpu else "cpu"
width, steps = (4096, 2000) if on_gpu else (128, 200)
model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4))).to(device)
if "RANK" in os.environ:
    dist.init_process_group("nccl" if on_gpu else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

with sy.tune_optimizer(optimizer, model, target="MIN_ENERGY", max_slowdown=0.05) as tuning:
    for _ in range(steps):
        batch = torch.randn(width, width, device=device)
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

if int(os.environ.get("RANK", 0)) == 0:
    print(tuning.report(), tuning.metrics(), sep="\n")
if dist.is_initialized():
    dist.destroy_process_group()
