"""With the variables that `sudo` sets, the program and its files are the calling user's."""

import json
import os
import pwd
import signal
import subprocess

import pytest

from synergy_ml.keeper.state import StateFolder
from tests.cluster.site import OTHER_USER, USER
from tests.standin.fixtures import keeper_of, wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

CALLER = pwd.getpwnam(USER)
SAYS_WHO = "sh", "-c", 'echo "I am $(id -u):$(id -G):$HOME" >&2; sleep 0.2'
QUEUE = """
import os, sys, synergy_ml as sy
with sy.Queue(device=0) as queue, queue.phase("all", core_mhz=900):
    print(os.environ["SYNERGY_SERVICE_DIR"], os.environ["SYNERGY_CHANNEL"], os.getpid(), flush=True)
    sys.stdin.readline()
"""
CONNECTS = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"


@pytest.fixture
def home(site):
    """A node without a service, where `USER` has called `sudo` in a folder of their own."""
    with site.node() as node:
        node.home, node.private = node.folder / "home", StateFolder(node.folder / "roots")
        node.home.mkdir(mode=0o700)
        os.chown(node.home, CALLER.pw_uid, CALLER.pw_gid)
        node.environment |= {
            "SUDO_UID": str(CALLER.pw_uid),
            "SUDO_GID": str(CALLER.pw_gid),
            "HOME": str(node.folder),
            "SYNERGY_STATE_DIR": str(node.private.path),
        }
        yield node


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--clock", "900"],
        ["measure"],
        ["verify", "--pairs", "2", "--clock", "default"],
        ["explore", "--vary", "core_mhz=900"],
    ],
    ids=lambda words: words[0],
)
def test_no_command_runs_the_program_as_root_or_keeps_its_output(home, words):
    output = home.home / "output"
    done = home.run(*words, "--device", "0", "-o", output, "--", *SAYS_WHO)
    said = {line for line in done.stderr.splitlines() if line.startswith("I am")}
    assert said == {f"I am {CALLER.pw_uid}:{CALLER.pw_gid}:{CALLER.pw_dir}"}, done.stderr
    if words[0] != "verify":  # whose statistics need SciPy, which this site lacks
        assert (output.stat().st_uid, output.stat().st_gid) == (CALLER.pw_uid, CALLER.pw_gid)


def test_a_private_file_stays_its_users_and_a_new_one_in_roots_folder_becomes_it(home):
    output, trace = home.home / "result.json", home.folder / "trace.csv"
    output.touch(0o600)
    os.chown(output, CALLER.pw_uid, CALLER.pw_gid)
    for _ in range(2):
        assert home.run("measure", "-o", output, "--trace", trace, "--", "true").returncode == 0
    assert (output.stat().st_uid, output.stat().st_mode & 0o777) == (CALLER.pw_uid, 0o600)
    assert trace.stat().st_uid == CALLER.pw_uid


def test_a_link_that_the_program_leaves_is_followed_with_its_users_rights(home):
    output, roots = home.home / "result.json", home.folder / "roots-file"
    done = home.run("measure", "-o", output, "--", "ln", "-s", roots, output)
    assert (done.returncode, roots.exists()) == (125, False)


def test_the_programs_queue_reaches_a_keeper_that_no_other_user_can(home):
    gpu, output = home.gpus[0], home.home / "result.json"
    words = "run", "--target", "MIN_EDP", "--signal", "program", "-o", output, "--"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = home.start(*home.site.synergy, *words, home.site.python, "-c", QUEUE, **pipes)
    relay, channel, _ = run.stdout.readline().split()
    wait_for(lambda: gpu.locked_core_mhz == 900)
    assert home.private.journal.stat().st_uid == 0
    for address in (f"{relay}/keeper.sock", channel, home.private.socket):
        other = home.start(home.site.python, "-c", CONNECTS, address, user=OTHER_USER)
        assert other.wait() == 1
    run.communicate("\n")
    assert (run.returncode, gpu.pinned) == (0, False)
    assert json.loads(output.read_text())["queues"][0]["applied"]


def test_a_killed_program_leaves_nothing_set(home):
    words = "run", "--target", "MIN_EDP", "--signal", "program", "--"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    run = home.start(*home.site.synergy, *words, home.site.python, "-c", QUEUE, **pipes)
    program = int(run.stdout.readline().split()[-1])
    wait_for(lambda: home.pinned and keeper_of(home.private))
    os.kill(program, signal.SIGKILL)
    assert run.wait() == 128 + signal.SIGKILL
    wait_for(lambda: not home.pinned)
