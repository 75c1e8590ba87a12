"""Where a paired run spends its time: on sampling, and not on compiling the same code again."""

from harness import CLOCK, CURRENT_TORCH

NOISY = """
import clock, os, random

@workload(params={"noise": [0.0, 0.1]})
def timed(noise):
    chance = random.Random(os.path.exists("marks_the_head"))
    return lambda: clock.spend(0.002 * (1 + chance.uniform(-noise, noise)))
"""

COMPILED = """
import clock, os, sys

@workload(warmup=1, steps=2)
def compiled():
    inherited = "torch._inductor.compile_fx" in sys.modules
    torch.compile(lambda x: x.sin() + 1)(torch.ones(8))
    from torch._dynamo.utils import counters
    from torch._inductor import config

    seen = []
    def step():
        clock.spend(0.002)
        seen.append(config.fx_graph_cache)
        if len(seen) == 5:  # Counting stops before this step.
            hit = counters["inductor"]["fxgraph_cache_hit"] > 0
            with open(LOG, "a") as log:
                print(os.path.exists("marks_the_head"), hit, inherited, seen[-1], file=log)
    return step
"""


def run_against_head(project, suite, *options):
    project.write("clock.py", CLOCK)
    project.workloads(suite)
    project.commit()
    project.write("marks_the_head", "")
    project.torchgate("run", "--against", "HEAD", "--no-trace", *options, expect=0)
    return project.measured()


def test_only_a_noisy_pair_samples_for_longer(project):
    measured = run_against_head(project, NOISY, "--python", CURRENT_TORCH, "--budget", "60000")
    quiet, noisy = (
        {len(pair["head"]) for pair in each["base"]["pairs"]} for each in measured.values()
    )
    assert max(quiet) <= 32 < min(noisy)


def test_each_side_compiles_once_for_all_its_pairs(project, tmp_path):
    log = tmp_path / "log"
    run_against_head(project, COMPILED.replace("LOG", repr(str(log))), "--python", CURRENT_TORCH)
    processes = [[word == "True" for word in line.split()] for line in log.read_text().splitlines()]
    for side in (False, True):
        first, *later = (hit for is_head, hit, *_ in processes if is_head == side)
        assert not first and len(later) >= 4 and all(later)
    assert all(inherited and not still_caching for *_, inherited, still_caching in processes)
