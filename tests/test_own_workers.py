"""Input that a program prepares in threads and processes of its own, with no DataLoader."""

import pytest
from harness import sources
from paired_scripts import ON_A_GPU, Checked

START = f"""{ON_A_GPU}
import multiprocessing, multiprocessing.pool
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

def load(number=0):
    time.sleep(0.06 if NEW else 0.001)
    return 1 << 16

def fill(ready):
    while True:
        ready.put(load())

def answer(pipe):
    while True:
        pipe.send(load(pipe.recv()))
"""
LOOP = """
if __name__ == "__main__":
    {}
    for step in range(14):
        {}
        learn(draw(1 << 16))
        update()
"""
PRODUCER = "ready = {0}.{1}; {2}(target=fill, args=[ready], daemon=True).start()"
SPAWNED = "multiprocessing.get_context('spawn')"
FOUR_AHEAD = "pool = {}(2); ahead = [pool.{}(load) for _ in range(4)]"
# What comes before the loop, and in each step. Then the seconds that a step's input takes.
SLOWER = {
    "thread": (PRODUCER.format("queue", "Queue(2)", "threading.Thread"), "ready.get()", 0.06),
    "process": (
        PRODUCER.format("multiprocessing", "Queue(2)", "multiprocessing.Process"),
        "ready.get(timeout=60)",
        0.06,
    ),
    "spawned": (
        PRODUCER.format(SPAWNED, "SimpleQueue()", f"{SPAWNED}.Process"),
        "ready.get()",
        0.06,
    ),
    "pipe": (
        "ours, theirs = multiprocessing.Pipe(); "
        "multiprocessing.Process(target=answer, args=[theirs], daemon=True).start()",
        "ours.send(step); ours.recv()",
        0.06,
    ),
    "executor": (
        FOUR_AHEAD.format("ProcessPoolExecutor", "submit"),
        "ahead.pop(0).result(); ahead.append(pool.submit(load))",
        0.03,
    ),
    "apply_async": (
        FOUR_AHEAD.format("multiprocessing.Pool", "apply_async"),
        "ahead.pop(0).get(); ahead.append(pool.apply_async(func=load))",
        0.03,
    ),
    "imap": (
        "pool = multiprocessing.Pool(2); ready = pool.imap(load, range(99))",
        "ready.next(60)",
        0.03,
    ),
    "map": ("pool = multiprocessing.Pool(3)", "pool.map(load, range(4), chunksize=2)", 0.12),
    "thread_pool": ("pool = multiprocessing.pool.ThreadPool(2)", "pool.map(load, range(4))", 0.12),
    "new_pools": ("", "with multiprocessing.Pool(2) as pool: pool.map(load, range(2))", 0.06),
}
SCRIPTS = {name: LOOP.format(*parts) for name, (*parts, _) in SLOWER.items()}
SCRIPTS["working"] = """
def work(number):
    rows = sum(n * n for n in range(3_000_000 if NEW else 10))
    return rows
""" + LOOP.format("pool = ProcessPoolExecutor(1)", "pool.submit(work, step).result()")
SCRIPTS["before_the_loop"] = LOOP.format(
    "with multiprocessing.Pool(2) as pool: pool.map(load, range(8))", "pass"
)
SCRIPTS["enough"] = LOOP.format(
    "pool = multiprocessing.Pool(8); ready = pool.imap_unordered(load, range(99))", "next(ready)"
)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    options = {name: {"phase_budget": 0} for name in SCRIPTS if name not in ("process", "imap")}
    return Checked(tmp_path_factory.mktemp("own"), SCRIPTS, START, options=options)


@pytest.mark.xdist_group("own_workers")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize("name", SLOWER)
    def test_slower_workers_fail_at_their_line(self, checked, name):
        (finding,) = checked.failing(name)
        assert finding["rule"] == "input-bound"
        assert "time.sleep" in sources(finding)[0]
        assert SLOWER[name][-1] <= finding["current"] < 1.25 * SLOWER[name][-1]

    def test_a_process_has_its_cpu_time_by_line(self, checked):
        (finding,) = checked.failing("working")
        assert "rows = sum(" in sources(finding)[0]

    @pytest.mark.parametrize("name", ["before_the_loop", "enough"])
    def test_workers_that_the_chip_does_not_wait_for_pass(self, checked, name):
        assert not checked.failing(name)
