"""Ends programs that hold a clock, at seeded random moments."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from tests.standin.fixtures import wait_for

# Its child leaves the process group and, forked behind Python's back, keeps the keeper's socket.
SWITCHER = """
import ctypes, itertools, os, sys, time
from synergy_ml.devices.discovery import find_gpu
from synergy_ml.devices.actuator import Actuators

gpu = find_gpu(0)
print("ready", flush=True)
with Actuators() as actuators:
    for turn, core_mhz in enumerate(itertools.cycle([900, 600])):
        assert actuators.of(gpu).request_clock(core_mhz, 810 if turn % 3 else None).applied
        if turn == 0 and sys.argv[1] == "fork" and ctypes.CDLL(None).fork() == 0:
            print(os.getpid(), flush=True)
            os.setsid()
            os.close(1)
            time.sleep(60)
            os._exit(0)
"""
RUN = [sys.executable, "-m", "synergy_ml", "run", "--device", "0", "--clock", "900,810", "--"]
LEAVES_A_CHILD = "setsid sleep 60 >&- & echo $!; exec sleep 60"


def kill_at_random(machine, seed, number=signal.SIGKILL):
    """Returns what happened: whether the clock was pinned at the kill, and whether it stayed so."""
    chance, gpu = random.Random(seed), machine.gpus[0]
    gpu.write_s = chance.choice([0, 0.01, 0.03])
    kind = ("run", "switch", "fork")[seed % 3]
    command = [*RUN, "sh", "-c", LEAVES_A_CHILD] if kind == "run" else None
    log = machine.state_folder.path.with_name("errors")
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command or [sys.executable, "-c", SWITCHER, kind],
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as program,
    ):
        writes, asked = gpu.write_count, True
        if chance.random() < 0.75:  # else the kill may come while the keeper is still starting
            with suppress(AssertionError):
                wait_for(lambda: gpu.write_count > writes)
            asked = gpu.write_count > writes
        time.sleep(chance.uniform(0, 0.3))
        pinned = gpu.pinned
        os.killpg(program.pid, number)
        program.wait(30)
        # Past a write that was under way, and past the keeper's look at who is alive.
        time.sleep(0.1)
        with suppress(AssertionError):
            wait_for(lambda: not gpu.pinned and not machine.state_folder.journal.exists(), 10)
        left = gpu.pinned
        for word in program.stdout.read().split():
            with suppress(ValueError, ProcessLookupError):
                os.kill(int(word), signal.SIGKILL)
    assert asked, f"seed {seed} never set a clock: {log.read_text()}"
    return Counter({number.name: 1, "pinned at the kill": pinned, "left pinned": left})
