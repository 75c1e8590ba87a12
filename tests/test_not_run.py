"""Edited lines that no workload executes."""

from harness import sources

BEFORE = """
import torch

def load(index):
    return torch.ones(8)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return load(index)

def scale():
    if torch.cuda.is_available():
        torch.set_float32_matmul_precision("high")
        torch.cuda.init()
    return 1

SCALE = scale()

def forward(model, batch):
    if batch.is_cuda:
        batch = batch.half()
    return model(batch).sum()
"""
AFTER = """
import torch

def load(index):
    return torch.ones(8, dtype=torch.float32)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return load(index)

def scale():
    if torch.cuda.is_available():
        torch.cuda.init()
    if torch.compiler.is_compiling():
        print()
    return 2

SCALE = scale()

def forward(model, batch):
    '''A docstring.'''
    if batch.is_cuda:
        # A comment.
        batch = batch.to(
            torch.bfloat16)
    if batch.dim() != 2:
        message = "a batch has two axes"
        raise ValueError(message)
    return model(batch).sum()

def unused():
    return 3
"""
SCRIPT = """
import torch, parts
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters())
for batch in torch.utils.data.DataLoader(parts.Rows(), 4, num_workers=1):
    parts.forward(model, batch).backward()
    optimizer.step()
"""


def test_edits_that_never_ran_are_one_note_and_change_no_count(project):
    project.write("parts.py", BEFORE)
    project.write("other.py", "x = 1\n")
    project.write("train.py", SCRIPT)
    project.workloads(
        """
        import parts, torchgate
        torchgate.script("train.py", name="script", steps=2)

        @workload(steps=2)
        def compiled(device):
            forward = torch.compile(parts.forward, backend="eager")
            return lambda: forward(torch.tanh, torch.ones(4, 8))
        """
    )
    project.torchgate("update", "--no-timing", expect=0)
    project.commit()
    project.write("parts.py", AFTER)
    project.write("other.py", "x = 2\n")
    project.edit(
        "train.py",
        "    optimizer.step()",
        "    if model.training:\n        optimizer.step()\n    else:\n        print()",
    )
    project.torchgate("run", "--no-timing", "--base", "HEAD", "-o", ".git/watched.json", expect=0)
    done = project.check(".git/watched.json", expect=0)
    [note] = [each for each in done.findings() if each["rule"] == "not-run"]
    assert note["status"] == "note"
    assert sources(note) == [
        "torch.cuda.init()",
        "batch = batch.to(",
        "torch.bfloat16)",
        "return 3",
        "print()",
    ]
    assert (
        "7 of 12 edited lines ran" in project.cli("check", ".git/watched.json").out.splitlines()[-1]
    )
    project.torchgate("run", "--no-timing", "-o", ".git/plain.json", expect=0)
    watched, plain = (project.measured(f".git/{name}.json") for name in ("watched", "plain"))
    for name, result in plain.items():
        assert [watched[name][key] for key in ("cost", "steady", "totals")] == [
            result[key] for key in ("cost", "steady", "totals")
        ]
    project.write("torchgate.yml", "severities: {not-run: fail}")
    [failure] = project.check(".git/watched.json", expect=1).findings(None, "regression")
    assert (failure["rule"], failure["accept"]) == ("not-run", "")
