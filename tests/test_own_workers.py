"""Input that a program prepares in threads and processes of its own, with no DataLoader."""

import pytest
from harness import sources
from paired_scripts import ON_A_GPU, Checked

START = f"""{ON_A_GPU}
import contextlib, copy, multiprocessing, multiprocessing.pool, pickle, subprocess, sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait

def load(number=0):
    time.sleep(0.06 if NEW else 0.001)
    return 1 << 16

def fill(ready):
    while True:
        ready.put(load())

def fill_and_log(ready, log=queue.Queue()):
    while True:
        log.put(rows := load())
        ready.put(rows)

def answer(pipe):
    while True:
        pipe.send(load(pipe.recv()))

def relay(earlier, ready):
    while True:
        ready.put(earlier.get())

def fill_from(results, ready):
    for rows in results:
        ready.put(rows)

def fill_in_place(rows, full, empty):
    while empty.wait():
        empty.clear()
        rows.value = load()
        full.set()

def try_to_get(ready):
    while True:
        try:
            return ready.get(timeout=0.005)
        except queue.Empty:
            assert threading.active_count() > 1

class Reading(queue.Queue):
    def __init__(self):
        super().__init__(2)
        self._token = self._reader = threading.Thread(target=fill, args=[self], daemon=True)
        self._reader.start()

def beside(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()

COMMAND = [sys.executable, "-S", "-c", f"sum(range({{4_000_000 if NEW else 1}}))"]

class Rows(Dataset):
    __len__, __getitem__ = lambda self: 99, lambda self, number: load()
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
    "tried_again": (
        PRODUCER.format("queue", "Queue(2)", "threading.Thread"),
        "try_to_get(ready)",
        0.06,
    ),
    "busy_wait": (
        PRODUCER.format("queue", "Queue(2)", "threading.Thread"),
        "while ready.empty(): time.sleep(1e-4)\n        ready.get()",
        0.06,
    ),
    "starved": (
        "ready = Reading()",
        "if ready.empty(): print('starved')\n        print(ready.qsize())\n        ready.get(timeout=60)",
        0.06,
    ),
    "simple_queue": (
        "ready = queue.SimpleQueue(); beside(lambda: [ready.put(load()) for _ in range(14)])",
        "ready.get()",
        0.06,
    ),
    "waited_for": ("pool = ThreadPoolExecutor(1)", "wait([pool.submit(load)])", 0.06),
    "joinable": (
        PRODUCER.format("multiprocessing", "JoinableQueue(2)", "multiprocessing.Process"),
        "ready.get()",
        0.06,
    ),
    "managed": (
        PRODUCER.format("multiprocessing", "Manager().Queue(2)", "multiprocessing.Process"),
        "ready.get()",
        0.06,
    ),
    "logs": (
        PRODUCER.format("queue", "Queue(2)", "threading.Thread").replace("fill", "fill_and_log"),
        "ready.get()",
        0.06,
    ),
    "chunks": (
        "pool = multiprocessing.Pool(2); ready = pool.imap(load, range(99), 16)",
        "next(ready)",
        0.03,
    ),
    "executors_chunks": (
        "ready = ProcessPoolExecutor(2).map(load, range(32), chunksize=16)",
        "next(ready)",
        0.03,
    ),
    "used_before": (
        "pool = multiprocessing.Pool(1); pool.map(abs, range(500), 1)",
        "pool.apply(load)",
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
    "chain": (
        "first, ready = queue.Queue(2), queue.Queue(2); "
        "beside(fill, first); beside(relay, first, ready)",
        "ready.get()",
        0.06,
    ),
    "thread_after_pool": (
        "pool, ready = multiprocessing.Pool(2), queue.Queue(2); "
        "beside(fill_from, pool.imap(load, range(99)), ready)",
        "ready.get()",
        0.03,
    ),
    "thread_after_loader": (
        "ready = queue.Queue(2); beside(fill_from, DataLoader(Rows(), num_workers=2), ready)",
        "ready.get()",
        0.03,
    ),
    "joined_thread": ("", "(own := threading.Thread(target=load)).start(); own.join()", 0.06),
    "joined_process": (
        "",
        "(own := multiprocessing.Process(target=load)).start(); own.join()",
        0.06,
    ),
    "shared_memory": (
        "full, empty = multiprocessing.Event(), multiprocessing.Event(); "
        "shared = [multiprocessing.Value('i'), full, empty]; "
        "multiprocessing.Process(target=fill_in_place, args=shared, daemon=True).start()",
        "empty.set(); full.wait(); full.clear()",
        0.06,
    ),
}
SCRIPTS = {name: LOOP.format(*parts) for name, (*parts, _) in SLOWER.items()}
# Each with the start of the line that has its CPU time.
WORKING = {
    "working": "rows = sum(",
    "command": "subprocess.run(",
    "command_in_dataset": "return len(subprocess.check_output(",
    "command_in_phase": "if step % 20 == 19: subprocess.run(",
}
SCRIPTS["working"] = """
def work(number):
    rows = sum(n * n for n in range(3_000_000 if NEW else 10))
    return rows
""" + LOOP.format("pool = ProcessPoolExecutor(1)", "pool.submit(work, step).result()")
SCRIPTS["command"] = LOOP.format("", "subprocess.run(COMMAND)")
SCRIPTS["command_in_dataset"] = """
class Decoded(Rows):
    def __getitem__(self, number):
        return len(subprocess.check_output(COMMAND))
""" + LOOP.format("ready = iter(DataLoader(Decoded(), num_workers=1))", "next(ready)")
SCRIPTS["command_in_phase"] = LOOP.format(
    "COMMAND[-1] += f';{COMMAND[-1]}' * 4",
    "if step % 20 == 19: subprocess.run(COMMAND)",
).replace("range(14)", "range(99)")
SCRIPTS["another_worker_loop"] = """
from torch.utils.data._utils import worker

def own_loop(*arguments, loop=worker._worker_loop):
    loop(*arguments)

worker._worker_loop = own_loop
""" + LOOP.format("ready = iter(DataLoader(Rows(), num_workers=1))", "next(ready)")
SCRIPTS["before_the_loop"] = LOOP.format(
    "with multiprocessing.Pool(2) as pool: pool.map(load, range(8))", "pass"
)
SCRIPTS["other_tasks_before"] = LOOP.format(
    "pool = multiprocessing.Pool(1); pool.map(load, range(8), 1)", "pool.apply(abs, [step])"
)
IN_BACKGROUND = PRODUCER.format("multiprocessing", "Queue(2)", "multiprocessing.Process")
SCRIPTS["polled"] = LOOP.format(IN_BACKGROUND, "if not ready.empty(): ready.get()")
SCRIPTS["not_awaited"] = LOOP.format(
    IN_BACKGROUND, "with contextlib.suppress(queue.Empty): ready.get_nowait()"
)
SCRIPTS["drained"] = LOOP.format(IN_BACKGROUND, "while not ready.empty(): ready.get()")
SCRIPTS["counted"] = LOOP.format(
    PRODUCER.format("queue", "Queue(2)", "threading.Thread"),
    "size = ready.qsize()\n        for _ in range(size): ready.get()",
)
SCRIPTS["called_back"] = LOOP.format(
    "pool = ThreadPoolExecutor(1); shared = multiprocessing.Manager().dict()",
    "pool.submit(load).add_done_callback(lambda own: own.result()); shared.get('key', 'default')",
)
SCRIPTS["result_at_once"] = LOOP.format(
    "pool = ThreadPoolExecutor(1)",
    "with contextlib.suppress(TimeoutError): pool.submit(load).result(timeout=0)",
)
SCRIPTS["skipped"] = """
pool, step = ThreadPoolExecutor(1), 0
job = pool.submit(load)
while (step := step + 1) < 14:
    learn(draw(1 << 16))
    update()
    if not job.done():
        continue
    job.result()
    job = pool.submit(load)
"""
SCRIPTS["two_polled"] = LOOP.format(
    f"{IN_BACKGROUND}; other = queue.Queue()",
    "if not ready.empty() and other.empty(): ready.get()",
)
SCRIPTS["short_timeout"] = LOOP.format(
    "ready = queue.Queue(); beside(fill, ready)",
    "with contextlib.suppress(queue.Empty): ready.get(timeout=1e-4)",
)
SCRIPTS["saved_in_background"] = LOOP.format(
    "pool = ThreadPoolExecutor(1); saving = pool.submit(abs, 0)",
    "if step % 20 == 19: saving.result(); saving = pool.submit(lambda: [load() for _ in 'abc'])",
).replace("range(14)", "range(99)")
SCRIPTS["saved_by_a_thread"] = LOOP.format(
    "(saving := threading.Thread()).start()",
    "if step % 20 == 19: saving.join(); (saving := threading.Thread(target=load)).start()",
).replace("range(14)", "range(99)")
SCRIPTS["command_in_background"] = LOOP.format(
    "upload = subprocess.Popen(COMMAND)",
    "if step % 20 == 19: upload.wait(); upload = subprocess.Popen(COMMAND)",
).replace("range(14)", "range(99)")
SCRIPTS["asked"] = LOOP.format(
    "pool = ThreadPoolExecutor(1); saving = pool.submit(load)",
    "if saving.done(): saving.result(); saving = pool.submit(load)",
)
SCRIPTS["replaced"] = LOOP.format(
    "busy = [sys.executable, '-S', '-c', 'sum(range(3_000_000))']; "
    "child = multiprocessing.Process(target=os.execv, args=[busy[0], busy]); "
    "child.start(); child.join(); assert child.exitcode == 0",
    "pass",
)
SCRIPTS["pickled"] = LOOP.format(
    "assert pickle.loads(pickle.dumps(own := [time.sleep, time.time])) == copy.deepcopy(own)",
    "pass",
)
SCRIPTS["enough"] = LOOP.format(
    "pool = multiprocessing.Pool(8); ready = pool.imap_unordered(load, range(99))", "next(ready)"
)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    with_phases = ["process", "imap", *(name for name in SCRIPTS if "% 20" in SCRIPTS[name])]
    options = {name: {"phase_budget": 0} for name in SCRIPTS if name not in with_phases}
    return Checked(tmp_path_factory.mktemp("own"), SCRIPTS, START, options=options)


@pytest.mark.xdist_group("own_workers")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize("name", SLOWER)
    def test_slower_workers_fail_at_their_line(self, checked, name):
        (finding,) = checked.failing(name)
        assert finding["rule"] == "input-bound"
        assert "time.sleep" in sources(finding)[0]
        assert 0.99 < finding["current"] / SLOWER[name][-1] < 1.25

    def test_a_loader_may_have_its_own_worker_loop_as_torchdatas_does(self, checked):
        (finding,) = checked.failing("another_worker_loop")
        assert finding["current"] == pytest.approx(0.06, rel=0.2)

    @pytest.mark.parametrize("name", WORKING)
    def test_a_process_has_its_cpu_time_by_line(self, checked, name):
        (finding,) = checked.failing(name)
        assert WORKING[name] in sources(finding)[0]

    @pytest.mark.parametrize(
        "name", sorted(SCRIPTS.keys() - {*SLOWER, *WORKING, "another_worker_loop"})
    )
    def test_workers_that_the_chip_does_not_wait_for_pass(self, checked, name):
        assert not checked.failing(name)
