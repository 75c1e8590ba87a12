"""Devices that one process holds or that a fork breaks, and workloads that fail for no fault."""

import socket
import sys
import threading
import time

import pytest
from harness import CURRENT_TORCH

from torchgate.measure.workers import busy_tpu
from torchgate.measure.workers.process import WorkerError
from torchgate.model.snapshot import Failure

# The lock goes to the test too, which lets go of it only once another process has been refused.
CHIPS = """
import atexit, fcntl, os, socket

def open_chips():
    global link, lock
    link, lock = socket.socket(socket.AF_UNIX), open(os.environ["CHIPS"] + ".lock", "w")
    link.connect(os.environ["CHIPS"])
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        link.send(b"refused")
        raise RuntimeError("TPU initialization failed: open(/dev/vfio/0): Device or resource busy")
    socket.send_fds(link, [b"held"], [lock.fileno()])
    atexit.register(link.send, b"closed")

@workload(device="xla", steps=2, timing=False)
def held(device):
    open_chips()
    x = torch.ones(128, 128, device=device)
    return lambda: x @ x
"""


def test_chips_that_are_released_late_cost_no_result_and_no_base(project, tmp_path_factory):
    path, heard = str(tmp_path_factory.mktemp("c") / "chips"), []

    def keep_locks(server):
        locks = []
        while True:
            with server.accept()[0] as link:
                word, descriptors, _, _ = socket.recv_fds(link, 4, 1)
                if not word:
                    return
                heard.append(word + link.recv(16))
                locks += map(open, descriptors)
                while word != b"held" and locks:
                    locks.pop().close()

    project.workloads(CHIPS)
    project.commit()
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        thread = threading.Thread(target=keep_locks, args=[server], daemon=True)
        thread.start()
        project.torchgate("run", "--against", "HEAD", env={"CHIPS": path}, offline=True, expect=0)
        with socket.socket(socket.AF_UNIX) as last:
            last.connect(path)
        thread.join()
    result = project.measured()["held"]
    for side in (result, result["base"]["result"]):
        assert side["cost"]["flops"] == 2 * 128**3 and not side["unavailable"]
    assert sum(each.startswith(b"held") for each in heard) == 2 and b"refused" in heard


OPENS_ON_IMPORT = """
import atexit, os, pathlib, torch_xla
torch.ones(1, device="xla")
atexit.register(pathlib.Path(os.environ["CLOSED"]).touch)

@workload(device="xla")
def holder(device):
    return lambda: None
"""


def test_a_process_that_may_hold_chips_exits_and_is_not_killed(project):
    project.workloads(OPENS_ON_IMPORT)
    project.torchgate("list", env={"CLOSED": str(project.root / "closed")}, expect=0)
    assert (project.root / "closed").exists()


def test_the_wait_for_chips_is_bounded(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0] + 1)
    monkeypatch.setattr(busy_tpu, "pause", lambda seconds: clock.__setitem__(0, clock[0] + seconds))

    def attempt():
        raise WorkerError(
            Failure("raised RuntimeError: The TPU is already in use by process with pid 7")
        )

    with pytest.raises(WorkerError) as error:
        busy_tpu.retried(attempt)
    assert busy_tpu.MAX_WAIT <= clock[0] <= busy_tpu.MAX_WAIT + busy_tpu.LONGEST_PAUSE
    assert "stayed busy" in error.value.failure.message and "lsof" in error.value.failure.advice


ON_A_TPU = """
import torch, torch_xla

def test_set_up_elsewhere(gate):
    def setup():
        x = torch.ones(128, 128, device="xla")
        return lambda: x @ x
    gate(setup=setup, device="xla", steps=2)

def test_holds_the_chips(gate):
    assert not torch_xla._XLAC._xla_runtime_is_initialized()
    x = torch.ones(128, 128, device="xla")
    torch_xla.runtime.device_type = lambda: "TPU"
    gate(lambda: x @ x, device="xla")
"""


def test_the_fixture_refuses_when_pytest_holds_the_tpu_and_its_fix_works(project):
    project.write("test_model.py", ON_A_TPU)
    out = project.run(
        sys.executable, "-m", "pytest", "--torchgate-update", offline=True, expect=1
    ).out
    assert "1 failed, 1 passed" in out and "holds the TPU" in out and "gate(setup=function)" in out
    assert (
        project.baseline("xla-cpu", "test_model.test_set_up_elsewhere")["cost"]["flops"]
        == 2 * 128**3
    )


# What a CUDA build does on a machine with a GPU.
POISONED = """
import os
started_in = os.getpid()
torch.cuda._is_in_bad_fork = lambda: os.getpid() != started_in

@workload(timing=False)
def poisoned():
    assert not torch.cuda._is_in_bad_fork()
    return lambda: torch.ones(2) + 1
"""
ORDINARY = """
import os
os.chdir(os.path.join(os.path.dirname(__file__), "../data"))

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 64
    def __getitem__(self, index):
        return torch.ones(4)

@workload(timing=False, params={"batch": [2]})
def sized(batch, hidden=16):
    assert os.path.exists("rows.txt")
    x, w = torch.ones(batch, hidden), torch.ones(hidden, hidden)
    return lambda: x @ w

@workload(timing=False, steps=2)
def spawned():
    batches = iter(torch.utils.data.DataLoader(Rows(), 2, num_workers=1, multiprocessing_context="spawn"))
    return lambda: next(batches) @ torch.ones(4, 4)
"""


def test_ordinary_workloads_with_a_python_that_lacks_torchgate(project):
    project.write("data/rows.txt", "")
    project.workloads(POISONED, "poisoned")
    project.workloads(ORDINARY, "ordinary")
    project.torchgate("run", "--python", CURRENT_TORCH, expect=0)
    results = project.measured()
    assert {name: each["cost"]["flops"] for name, each in results.items()} == {
        "sized[batch=2]": 1024,
        "spawned": 64,
        "poisoned": 0,
    }
    assert results["spawned"]["sites"][0]["at"]["file"] == "workloads/ordinary.py"
