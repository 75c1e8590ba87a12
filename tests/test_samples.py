"""How a step's samples are counted, and that work is judged for each."""

from dataclasses import replace

import pytest
from builders import judge, result, timed, told
from harness import sources
from paired_scripts import Checked

VARYING = """
lengths = random.Random({seed})
layer = torch.nn.TransformerEncoderLayer(1024, 8, batch_first=True, device="cuda")
net = torch.nn.Sequential(torch.nn.Embedding(100, 1024, device="cuda"), layer)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(5000):
    length = {length}
    learn(torch.zeros(32, length, dtype=torch.long).cuda(), net)
    {more}
    update()
"""
ANY_LENGTH = "8 * lengths.randrange(32, 96)"
SCRIPTS = {
    "smaller": """
        for rows in DataLoader(range(1 << 20), batch_size=64 if NEW else 1024):
            learn(draw(len(rows)))
            update()
    """,
    "larger": """
        x = draw(8192 if NEW else 4096)
        for step in range(5000):
            learn(x)
            update()
    """,
    "accumulated": """
        for step in range(5000):
            for _ in range(3 if NEW else 0):
                learn(draw())
            learn(draw())
            update()
    """,
    "chunks": """
        for step in range(5000):
            for part in draw(16384).chunk(2 if NEW else 1):
                learn(part)
            update()
    """,
    "slices": """
        data = draw(1 << 18)
        for step in range(15):
            for n in range(4 * step, 4 * step + (4 if NEW else 1)):
                learn(data[n * 4096 : (n + 1) * 4096] * 2)
            update()
    """,
    "repeated": """
        for step in range(5000):
            learn(x := draw())
            if NEW:
                learn(x + 0.1 * draw())
            update()
    """,
    "duplicated": """
        for step in range(5000):
            x = draw()
            learn(torch.cat([x, x]) if NEW else x)
            update()
    """,
    "collated_twice": """
        def collate(items):
            return torch.tensor(items).repeat(2 if NEW else 1)

        for rows in DataLoader(range(5000), collate_fn=collate):
            learn(draw(4096 * len(rows)))
            update()
    """,
    "padded": """
        for step in range(5000):
            learn(torch.nn.functional.pad(draw(), (0, 0, 0, 1024 if NEW else 0)))
            update()
    """,
    "validated": """
        held_out = iter(DataLoader(range(1 << 22), batch_size=4096))
        for rows in DataLoader(range(1 << 22), batch_size=4096):
            learn(draw())
            update()
            if NEW:
                evaluate(len(next(held_out)) // 4096)
    """,
    "generator": """
        other = torch.nn.Linear(WIDTH, WIDTH, device="cuda")
        second = torch.optim.SGD(other.parameters(), lr=0.1)
        for step in range(5000):
            learn(draw())
            update()
            if step % (1 if NEW else 4) == 0:
                learn(draw(), other)
                second.step()
    """,
    "token_budget": """
        lengths = random.Random(2 if NEW else 1)
        for step in range(5000):
            length = lengths.choice([64, 128, 256, 512])
            learn(torch.randn(8192 // length, length, WIDTH, device="cuda"))
            update()
    """,
    "unknown": """
        for step in range(5000):
            (draw(1024 if NEW else 4096) @ model[0].weight).sum().backward()
            update()
    """,
    "declared": """
        def count(x):
            return x.shape[1]

        for step in range(5000):
            learn(torch.randn(512, 32 if NEW else 16, WIDTH, device="cuda"))
            update()
    """,
    "sequence_first": """
        layer = torch.nn.TransformerEncoderLayer(1024, 8, device="cuda")
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for step in range(5000):
            learn(torch.randn(512, 32 if NEW else 16, 1024, device="cuda"), layer)
            update()
    """,
    "recurrent": """
        layer = torch.nn.LSTM(1024, 1024, device="cuda", dtype=torch.float32)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for step in range(5000):
            x = torch.randn(35, 40 if NEW else 20, 1024, device="cuda", dtype=torch.float32)
            layer(x)[0].sum().backward()
            update()
    """,
    "tensor_parallel": """
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.tensor import parallel

        mesh = init_device_mesh("cuda", (2, 4) if NEW else (4, 2), mesh_dim_names=("a", "b"))
        plan = {"0": parallel.ColwiseParallel(), "1": parallel.RowwiseParallel()}
        model = parallel.parallelize_module(model[:2], mesh["b"], plan)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(20):
            learn(draw(2048))
            update()
    """,
    "seed": VARYING.format(seed="2 if NEW else 1", length=ANY_LENGTH, more=""),
    "longer": VARYING.format(seed=1, length=f"768 if NEW else {ANY_LENGTH}", more=""),
    "seed_and_work": VARYING.format(
        seed="2 if NEW else 1",
        length=ANY_LENGTH,
        more="if NEW: torch.ones(96 * length, 1024, device='cuda') @ model[0].weight[:1024]",
    ),
}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    options = {"declared": {"samples": "declared:count"}, "tensor_parallel": {"ranks": 8}}
    return Checked(tmp_path_factory.mktemp("samples"), SCRIPTS, options=options)


@pytest.mark.xdist_group("samples")
class TestOnAVirtualGpu:
    @pytest.mark.parametrize(
        ("name", "samples"),
        [
            ("sequence_first", (16, 32)),
            ("recurrent", (20, 40)),
            ("larger", (4096, 8192)),
            ("accumulated", (4096, 16384)),
            ("chunks", (16384, 16384)),
            ("slices", (4096, 16384)),
            ("declared", (16, 32)),
            ("seed", (32, 32)),
        ],
    )
    def test_no_more_work_for_each_sample_passes(self, checked, name, samples):
        assert checked.samples(name) == samples
        assert name == "chunks" or not checked.failing(name)

    @pytest.mark.parametrize("name", ["repeated", "duplicated", "padded", "validated"])
    def test_the_same_rows_again_are_work(self, checked, name):
        assert checked.samples(name) == (4096, 4096)
        assert "flops" in [each["rule"] for each in checked.failing(name)]

    def test_a_collate_fn_adds_no_samples(self, checked):
        assert checked.samples("collated_twice") == (1, 1)

    def test_a_smaller_batch_fails_at_its_loader(self, checked):
        (finding,) = checked.failing("smaller")
        assert "fewer samples a second" in finding["message"]
        assert "DataLoader" in sources(finding)[0]
        assert not checked.done.findings("smaller", "improvement")

    def test_a_larger_batch_gets_a_note_with_its_memory(self, checked):
        (note,) = checked.done.findings("larger", "note")
        assert note["message"].startswith("the batch grew from 4,096 to 8,192. A step is")
        assert note["message"].endswith("of 78.6 GiB.")

    def test_several_optimizers_are_judged_by_their_cycle(self, checked):
        assert checked.samples("generator") == (16384, 4096)
        assert checked.failing("generator")

    def test_ranks_that_share_a_layer_share_their_samples(self, checked):
        assert checked.samples("tensor_parallel") == (4 * 2048, 2 * 2048)

    def test_unknown_samples_make_no_improvement(self, checked):
        assert checked.samples("unknown") == (None, None)
        assert [(e["status"], e["rule"]) for e in checked.done.findings("unknown")] == [
            ("note", "samples")
        ]

    def test_another_seed_is_no_change_but_more_work_or_padding_is(self, checked):
        sides = checked.before["seed"]["cost"], checked.after["seed"]["cost"]
        assert abs(sides[1]["flops"] / sides[0]["flops"] - 1) > 0.05
        assert checked.done.findings("seed") == checked.done.findings("token_budget") == []
        assert checked.failing("longer")
        assert checked.failing("seed_and_work")

    def test_a_row_has_samples_and_tokens_a_second(self, checked):
        row = checked.row("longer")
        assert row["throughput"]["samples"] == pytest.approx(32 / row["step_time"], rel=1e-3)
        assert row["throughput"]["tokens"] == pytest.approx(32 * 768 / row["step_time"], rel=1e-3)


def on_cpu(samples, seconds, flops_each=1e6):
    cost = {"samples": samples, "samples.batches": 1, "flops": samples * flops_each}
    return result(target="cpu", cost=cost, timing=timed(seconds))


def test_a_timing_is_judged_for_each_sample():
    assert told(judge(on_cpu(32, 0.01), on_cpu(64, 0.02))) == [("note", "samples")]
    assert ("regression", "timing") in told(judge(on_cpu(32, 0.01), on_cpu(8, 0.005)))


def test_a_baseline_without_samples_is_judged_by_the_step():
    new = on_cpu(32, 0.01)
    assert told(judge(replace(new, cost={"flops": new.cost["flops"]}), new)) == []
