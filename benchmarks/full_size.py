"""Hugging Face's Llama under FSDP2: at full size on fake tensors, and small beside a real run."""

import argparse
import sys

import yaml
from common import HEADER, Project, project, row

GIB = 2**30
MODEL = """
import transformers
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

def make_step(layers, width, vocabulary, length, dtype):
    config = transformers.LlamaConfig(
        vocabulary, width, width * 7 // 2, layers, 32, 8, max_position_embeddings=length
    )
    model = transformers.LlamaForCausalLM(config)
    for part in (*model.model.layers, model):
        fully_shard(part, mp_policy=MixedPrecisionPolicy(dtype))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    tokens = torch.randint(vocabulary, (1, length))

    def step():
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
"""
DECLARED = """
@workload(ranks={ranks}, shapes_only=True, warmup=1, steps=2)
def llama():
    return make_step({sizes})
"""
FULL = "{layers}, 4096, 128256, 8192, torch.bfloat16"
SMALL = "4, 512, 8192, 1024, torch.float32"
# Two real processes. The profiler sees every allocation, a kernel's own workspace too.
REAL = f"""
import sys

def main(rank):
    torch.distributed.init_process_group("gloo", f"file://{{sys.argv[1]}}", rank=rank, world_size=2)
    with torch.profiler.profile(profile_memory=True) as profile:
        step = make_step({SMALL})
        step()
        with torch.profiler.record_function("steady"):
            step()
            step()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    live = peak = steady = 0
    for event in events:
        steady |= event.name() == "steady"
        live += event.nbytes() * (event.name() == "[memory]")
        peak = max(peak, live * steady)
    if not rank:
        print(peak)

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""
GENERATE = """
import transformers

@workload(timing=False, steps=2)
def generate():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(512, 64, 64, 2, 2)).eval()
    prompt = torch.randint(512, (1, 4))
    return lambda: model.generate(prompt, max_new_tokens=8, use_cache=True, pad_token_id=0)
"""


def declare(place: Project, ranks: int, sizes: str) -> None:
    place.write("workloads/llama.py", HEADER + MODEL + DECLARED.format(ranks=ranks, sizes=sizes))


def cost(place: Project) -> dict[str, float]:
    return yaml.safe_load((place.root / "baselines/cpu/llama.yaml").read_text())["cost"]


def llama(place: Project) -> None:
    declare(place, 64, FULL.format(layers=32))
    out, seconds, memory = place.capped(8 * GIB, sys.executable, "-m", "torchgate", "update")
    row("Llama 3 8B on 64 ranks", f"{seconds:.0f} s, {memory / GIB:.2f} GiB\n{out}")
    row("Its figures", cost(place))


def layer(place: Project) -> None:
    declare(place, 64, FULL.format(layers=12))
    place.torchgate("update")
    declare(place, 64, FULL.format(layers=13))
    print(place.torchgate("check"))


def peak(place: Project) -> None:
    declare(place, 2, SMALL)
    place.torchgate("update")
    place.write("real.py", HEADER + MODEL + REAL)
    store = str(place.root / "store")
    real = int(
        place.run("env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "real.py", store).split()[-1]
    )
    fake = cost(place)["peak_memory"]
    row(
        "Peak, fake and real",
        f"{fake / 2**20:.1f} and {real / 2**20:.1f} MiB, {fake / real - 1:+.1%}",
    )


def generate(place: Project) -> None:
    place.write("workloads/generate.py", HEADER + GENERATE)
    place.torchgate("update")
    place.write("workloads/generate.py", HEADER + GENERATE.replace("cache=True", "cache=False"))
    print(place.torchgate("check"))


PARTS = {part.__name__: part for part in (llama, layer, peak, generate)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        with project() as scratch:
            PARTS[part](scratch)
