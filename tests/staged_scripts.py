"""Scripts whose runs have later stages, rare work or unequal ranks."""

SCRIPTS = {
    "more_work": """
        for n in range(100_000):
            learn(draw())
            if NEW and n >= 12:
                learn(draw())
            update()
    """,
    "outgrows": """
        done = 0
        while done < 50_000:
            learn(draw(4096 if done < 30_000 or not NEW else 4_000_000))
            update()
            done += 1
    """,
    "cycles_its_loader": """
        def forever(loader):
            while True:
                yield from loader

        batches, done = forever(DataLoader(range(1000))), 0
        while done < 20_000:
            next(batches)
            learn(draw())
            if NEW and done >= 5000:
                learn(draw())
            update()
            done += 1
    """,
    "keeps_its_best": """
        best = []
        for lap in range(10):
            for _ in DataLoader(range(1000)):
                learn(draw())
                update()
            if len(best) < 1:
                best.append(lap)
    """,
    "over_a_list": """
        class Fit:
            batches = property(lambda self: labels)

            def one_lap(self, lap):
                for n, _ in enumerate(zip(self.batches, labels, range(700), strict=True)):
                    learn(draw())
                    if NEW and lap > 3:
                        learn(draw())
                    update()

        fit, labels = Fit(), [0] * 700
        for lap in range(10):
            fit.one_lap(lap)
            assert len(fit.batches) == len(labels) == len(range(700)) > 0
    """,
    "counts_in_its_loader": """
        class Collate:
            calls = 0

            def __call__(self, rows):
                self.calls += 1
                if NEW and self.calls > 2 * 10**3:
                    return 16384
                return 4096

        for rows in DataLoader(range(10_000), collate_fn=Collate()):
            learn(draw(rows))
            update()
    """,
    "by_the_date": """
        from datetime import datetime, timedelta, timezone
        last, minutes = datetime.now(timezone.utc), 0.1 if NEW else 10
        for n in range(500_000):
            learn(draw())
            update()
            if datetime.now(timezone.utc) - last >= timedelta(minutes=minutes):
                evaluate(500)
                last = datetime.now(timezone.utc)
    """,
    "endless": """
        import itertools
        if NEW:
            for _ in itertools.cycle(DataLoader(range(1000))):
                learn(draw())
                update()
        for _ in DataLoader(range(1000)):
            learn(draw())
            update()
    """,
    "unfreezes": """
        class Fit:
            laps = 0

            def go(self):
                while self.laps < 10:
                    if self.laps == 2 and NEW:
                        model.requires_grad_(True)
                    for _ in DataLoader(range(1000)):
                        learn(draw())
                        update()
                    self.laps += 1
                    if self.laps % 3 == 0:
                        evaluate(50)

        model[:2].requires_grad_(False)
        Fit().go()
    """,
    "unfreezes_without_a_loader": """
        model[:2].requires_grad_(False)
        for lap in range(10):
            if NEW and lap >= 4:
                model.requires_grad_(True)
            for n in range(1000):
                learn(draw())
                update()
    """,
    "in_a_function": """
        def one_lap(lap):
            if NEW and lap == 6:
                model.requires_grad_(True)
            for n in range(1000):
                learn(draw())
                update()

        model[:2].requires_grad_(False)
        for lap in range(10):
            one_lap(lap)
    """,
    "scheduled": """
        lengths, length = {3: 256 if NEW else 128}, 128
        for lap in range(10):
            if lap in lengths:
                length = lengths[lap]
            for _ in DataLoader(range(1000)):
                learn(torch.randn(32, length, WIDTH, device="cuda"))
                update()
    """,
    "grows": """
        for n in range(40_000):
            length = 128 + n // 100 * NEW
            learn(torch.randn(32, length, WIDTH, device="cuda"))
            update()
    """,
    "ramps_its_batch": """
        for n in range(100_000):
            learn(draw(8192 if NEW and n >= 1000 else 4096))
            update()
    """,
    "warms_up": """
        for n in range(100_000):
            learn(x := draw())
            if NEW and n < 100:
                learn(x)
            update()
            if n == 5000:
                evaluate(3)
            if n > 60_000:
                break
    """,
    "when_due": """
        every = due = 500 if NEW else 5000
        for n in range(100_000):
            learn(draw())
            update()
            if n >= due:
                due = n + every
                evaluate(500)
    """,
    "by_the_clock": """
        last = time.monotonic()
        for n in range(1_000_000):
            learn(draw())
            update()
            if time.monotonic() - last > (5 if NEW else 600):
                evaluate(500)
                last = time.monotonic()
    """,
    "compiles": """
        metric = torch.compile(lambda x: x.sin().sum(), backend="eager")
        for n in range(1, 100_000):
            learn(draw())
            update()
            if n % 1000 == 0:
                torch.compiler.reset() if NEW else None
                metric(draw() @ model[0].weight.detach())
    """,
    "logs_its_speed": """
        for n in range(20):
            began, events = time.time(), [torch.cuda.Event(enable_timing=True) for _ in "ab"]
            events[0].record()
            learn(draw(1 << 16))
            update()
            events[1].record()
            if n == 5:
                times = time.time() - began, events[0].elapsed_time(events[1]) / 1000
                with open(f"speed{NEW}.txt", "w") as file:
                    print(*times, file=file)
    """,
    "second_loop": """
        def run(laps):
            for lap in range(laps):
                for n in range(1000):
                    learn(draw())
                    update()
            return lap

        model[:2].requires_grad_(False)
        last = run(6)
        print(f"{last:.1f}")
        model.requires_grad_(True) if NEW else None
        run(4)
    """,
    "once": """
        for n in range(2000):
            learn(draw())
            update()
            if n == 1500:
                evaluate(1000 if NEW else 2)
    """,
    "in_a_library": """
        import sys
        sys.path.append(os.environ["LIBRARY"])
        from fitting import Trainer

        model[:2].requires_grad_(False)
        Trainer(model, thaw_at=3 if NEW else 100).fit(lambda: (learn(draw()), update()))
    """,
    "library_clock": """
        import sys
        sys.path.append(os.environ["LIBRARY"])
        from fitting import Trainer

        trainer = Trainer(model, seconds=2 if NEW else 1000, validate=lambda: evaluate(500))
        trainer.fit(lambda: (learn(draw()), update()))
    """,
    "rank_product": """
        torch.distributed.init_process_group("nccl")
        length = 128 * (torch.distributed.get_rank() * NEW + 1)
        shared = torch.nn.parallel.DistributedDataParallel(model)
        for n in range(1000):
            learn(torch.randn(32, length, WIDTH, device="cuda"), shared)
            update()
    """,
    "pipeline": """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

        torch.distributed.init_process_group("nccl")
        me = torch.distributed.get_rank()
        part = model if NEW and me == 1 else model[:1]
        stage = PipelineStage(part, me, 2, torch.device("cuda"))
        schedule = ScheduleGPipe(stage, 2, lambda x, y: (x - y).square().mean())
        for n in range(1000):
            schedule.step(*[draw()] * (me == 0), target=draw() if me else None)
            update()
    """,
    "last_rank": """
        torch.distributed.init_process_group("nccl")
        me, size = int(os.environ["RANK"]), torch.distributed.get_world_size()
        shared = torch.nn.parallel.DistributedDataParallel(model)
        for n in range(1000):
            learn(draw(16384 if NEW and me == size - 1 else 4096), shared)
            update()
    """,
}
LIBRARY = """
import time
from torch.utils.data import DataLoader

class Trainer:
    def __init__(self, model, thaw_at=-1, seconds=1e9, validate=None):
        self.model, self.thaw_at, self.seconds, self.validate = model, thaw_at, seconds, validate

    def begin(self, lap):
        if lap == self.thaw_at:
            self.model.requires_grad_(True)

    def fit(self, step):
        last = time.monotonic()
        for lap in range(10):
            self.begin(lap)
            for _ in DataLoader(range(1_000_000)):
                step()
                now = time.monotonic()
                if now - last >= self.seconds:
                    self.validate()
                    last = now
"""
ON_A_TPU = """
import os, time, torch, torch_xla
from torch_xla.distributed.parallel_loader import MpDeviceLoader

NEW, device = "NEW" in os.environ, torch_xla.device()
model = torch.nn.Linear(2048, 2048).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.utils.data.TensorDataset(torch.ones(1, 2048).expand(64_000, 2048))
loader = MpDeviceLoader(torch.utils.data.DataLoader(data, 64), device)
"""
WHOLE_RUN_ON_A_TPU = """
done = 0
for lap in range(10):
    for (x,) in loader:
        model(x).square().mean().backward()
        if NEW and done >= 500:
            model(x.repeat(64, 1)).square().sum().backward()
        time.sleep(0.01 * NEW)
        optimizer.step()
        optimizer.zero_grad()
        done += 1
    print(model(x).sum().item())
"""
RANKS_ON_A_TPU = """
import os, torch, torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

def main(index):
    device = torch_xla.device()
    model = torch.nn.Linear(2048, 2048).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    length = 512 if "NEW" in os.environ and xr.global_ordinal() == 3 else 128
    for _ in range(100):
        model(torch.randn(64, length, 2048, device=device)).square().mean().backward()
        xm.optimizer_step(optimizer)
        optimizer.zero_grad()
        torch_xla.sync()

if __name__ == "__main__":
    torch_xla.launch(main)
"""
LOADING_ON_A_TPU = """
def collate(rows):
    for _ in range(10_000 * NEW):
        torch.ones(2).neg()
    return torch.ones(len(rows), 2048)

for x in torch.utils.data.DataLoader(range(64 * 12), 64, collate_fn=collate):
    model(x.to(device)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    torch_xla.sync()
"""
