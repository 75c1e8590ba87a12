"""Proving which hunks cause a regression."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchgate.measure.blame.hunks import Change
from torchgate.measure.blame.search import OutOfTime, Search
from torchgate.measure.repo.git import Repository
from torchgate.model.hunks import digest

SETTINGS = "".join(f"option_{n}: 0\n" for n in range(20))
WORKLOAD = """
import pathlib, helpers

@workload(timing=False, steps=2)
def train(device):
    options = dict(line.split(": ") for line in pathlib.Path("options.yaml").read_text().splitlines())
    x = torch.ones(64, 64)
    def step():
        y = helpers.layer(x)
        if options["option_13"] == "1":
            y.sum().item()
        return y
    return step
"""
HELPERS = (
    "REPEATS = 1\n"
    + "# a comment\n" * 20
    + "def layer(x):\n    return [x @ x for _ in range(REPEATS)][0]\n"
)


def proofs(done):
    return {
        each["rule"]: [{k: hunk[k] for k in ("file", "line", "lines")} for hunk in each["proof"]]
        for each in done.findings(None, "regression")
    }


@pytest.fixture
def gated(project):
    project.workloads(WORKLOAD)
    project.write("options.yaml", SETTINGS)
    project.write("helpers.py", HELPERS)
    project.torchgate("update", expect=0)
    project.commit()
    return project


def test_causes_far_from_their_costs_are_proved_and_the_checkout_is_untouched(gated):
    for n in (1, 5, 9, 13, 17):
        gated.edit("options.yaml", f"option_{n}: 0", f"option_{n}: 1")
    gated.commit()
    # An uncommitted rename, with the second cause in the renamed file.
    (gated.root / "helpers.py").unlink()
    gated.write("layers.py", HELPERS.replace("REPEATS = 1", "REPEATS = 3"))
    gated.edit("workloads/suite.py", "import pathlib, helpers", "import pathlib, layers as helpers")
    before = gated.files(), gated.git("status", "--porcelain"), gated.git("worktree", "list")
    done = gated.check("--against", "HEAD~", "--blame", expect=1)
    [[own]] = [each["proof"] for each in done.findings() if each["rule"] == "host-sync"]
    assert own["digest"] == digest([b"option_13: 0"], [b"option_13: 1"])
    assert proofs(done) == {
        "host-sync": [{"file": "options.yaml", "line": 14, "lines": 1}],
        "flops": [{"file": "layers.py", "line": 1, "lines": 1}],
    }
    [sync] = [each for each in done.findings() if each["rule"] == "host-sync"]
    assert sync["locations"][0]["source"] == "option_13: 1"
    assert sync["details"][0] == "Checked: undoing options.yaml:14 alone removes this regression."
    assert (
        gated.files(),
        gated.git("status", "--porcelain"),
        gated.git("worktree", "list"),
    ) == before


def test_a_cause_at_the_findings_line_takes_two_trials_and_the_budget_keeps_the_verdict(gated):
    gated.edit("options.yaml", "option_3: 0", "option_3: 1")
    gated.edit(
        "workloads/suite.py", "        return y", "        print(y[0, 0].item())\n        return y"
    )
    run = gated.torchgate("run", "--against", "HEAD", "--blame", "-o", ".git/run.json", expect=0)
    done = gated.check(".git/run.json", expect=1)
    assert proofs(done) == {"host-sync": [{"file": "workloads/suite.py", "line": 14, "lines": 1}]}
    assert run.err.count("undoing") == 2
    late = gated.check("--against", "HEAD", "--blame", "--blame-budget", "1e-9", expect=1)
    assert proofs(late) == {"host-sync": []} and "No hunk" in late.findings()[0]["details"][0]


def test_a_cause_outside_the_change_is_not_blamed_on_a_hunk(gated):
    gated.edit(
        "workloads/suite.py", 'options["option_13"] == "1"', 'pathlib.Path("local.py").exists()'
    )
    gated.write(".gitignore", "local.py\n")
    gated.commit()
    gated.write("local.py", "")
    gated.edit("options.yaml", "option_3: 0", "option_3: 1")
    [finding] = gated.check("--against", "HEAD", "--blame", expect=1).findings(None, "regression")
    assert finding["proof"] == [] and "outside this change" in finding["details"][0]
    assert "needs --against" in gated.cli("check", "--blame").err


def test_every_kind_of_edit_can_be_undone_by_itself(project, tmp_path):
    text = "".join(f"line {n}\r\n" for n in range(30)).encode()
    files = {"edited": text + b"end", "deleted": b"gone\n", "a b/moved": text * 2, "binary": b"\0a"}
    for name, data in files.items():
        project.write(name, data)
    commit, repository = project.commit(), Repository.require(project.root)
    base = project.files()
    project.write(
        "edited", text.replace(b"line 3\r\n", b"").replace(b"line 20", b"new\r\nlines") + b"end!"
    )
    project.write("é/new name", (text * 2).replace(b"line 7", b"seven", 1))
    project.write("binary", b"\0b")
    project.write("added", b"one\ntwo\n")
    for name in ("deleted", "a b/moved"):
        (project.root / name).unlink()
    with repository.worktree(commit, tmp_path / "tree") as tree:
        change, mixture = Change(repository, commit, tree.top, tmp_path), type(project)(tree.top)
        assert [(h.path, h.new.start + 1, len(h.new)) for h in change.hunks] == [
            *(("added", 1, 2), ("binary", 1, 0), ("deleted", 1, 0)),
            *(("edited", 4, 0), ("edited", 20, 2), ("edited", 31, 1)),
            *(("é/new name", 1, 0), ("é/new name", 8, 1)),
        ]
        states = []
        for undone in (change.hunks, (), *([each] for each in change.hunks)):
            change.apply(undone)
            states.append(mixture.files())
    assert states[:2] == [base, project.files()]
    assert all(a != b for a, b in itertools.combinations(states, 2))


@given(st.integers(2, 40), st.data())
def test_the_search_finds_all_causes_and_no_other_hunk(count, data):
    hunks = st.integers(0, count - 1)
    causes = data.draw(st.frozensets(hunks, min_size=1, max_size=2))
    # These two run only if both are undone, or neither.
    pair = data.draw(st.frozensets(hunks, max_size=2)) - causes
    search = Search(
        lambda undone: None if len(pair & undone) == 1 < len(pair) else causes <= undone
    )
    assert search.run(range(count), []) and search.best == causes


def test_two_edits_that_are_harmless_apart_need_one_undone_and_time_may_run_out():
    search = Search(lambda undone: bool(undone & {4, 25}))
    assert search.run(range(31), []) and search.best == {4} and len(search.outcomes) <= 7

    def slow(undone):
        if len(search.outcomes) == 3:
            raise OutOfTime
        return 4 in undone

    search = Search(slow)
    assert not search.run(range(31), []) and search.best == set(range(7))
