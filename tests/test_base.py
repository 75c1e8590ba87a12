"""The commit that each event and ref is compared with, in shallow clones of a private repository."""

import pytest
from fake_git import CREDENTIALS, GitServer
from fake_github import TOKEN
from harness import Project

from torchgate.github.base import BaseFinder
from torchgate.github.event import Event
from torchgate.github.origin import Origin
from torchgate.measure.repo.git import GitError, Repository


@pytest.fixture(scope="module")
def history(shared_project):
    origin = shared_project
    commits = {"root": origin.commit("root")}
    for number in range(40):
        commits[f"old{number}"] = origin.commit(f"old {number}")
    origin.git("tag", "light", commits["old3"])
    origin.git("tag", "--annotate", "--message=release", "v1.0", commits["old5"])
    commits["fork"] = origin.commit("fork")
    origin.git("switch", "--quiet", "--create", "release/1")
    commits["release"] = origin.commit("release")
    origin.git("switch", "--quiet", "--create", "topic", "main")
    commits |= {"first": origin.commit("first"), "head": origin.commit("head")}
    origin.git("update-ref", "refs/pull/7/head", "HEAD")
    origin.git("switch", "--quiet", "main")
    commits |= {"stale": origin.commit("stale"), "tip": origin.commit("tip")}
    origin.git("switch", "--quiet", "--create", "merge")
    origin.git("merge", "--quiet", "--no-ff", "--no-edit", "topic")
    # Both reach the root in two steps, but share a newer commit that lies deeper.
    for name in ("left", "right"):
        origin.git("switch", "--quiet", "--create", name, commits["root"])
        origin.commit(name)
        origin.git("merge", "--quiet", "--no-edit", "main" if name == "left" else "long")
        origin.git("switch", "--quiet", "-C", "long", "main")
        for number in range(25):
            origin.commit(f"long {number}")
    origin.git("switch", "--quiet", "main")
    return commits


@pytest.fixture(scope="module")
def server(shared_project, history):
    with GitServer(shared_project) as serving:
        yield serving


@pytest.fixture
def clone(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def find(server, clone):
    def run(branch, ref, payload=None, token=TOKEN, **options):
        clone.run("bash", "-c", server.checkout(branch, **options), expect=0)
        refs = clone.git("for-each-ref")
        server.answers.clear()
        repository = Repository.require(clone.root)
        event = Event("", payload or {}, "o/r", server.url, "", "", 1, 1)
        found = BaseFinder(Origin(repository, server.url, token), event).find(ref)
        assert found == (found and repository.lookup(found))
        assert 401 not in server.answers and clone.git("for-each-ref") == refs
        assert CREDENTIALS not in (clone.root / ".git/config").read_text()
        return found

    return run


@pytest.mark.parametrize(
    ("branch", "event", "expected"),
    [
        ("merge", "pull_request", "tip"),
        ("topic", "pull_request", "fork"),
        ("topic", "push", "first"),
        ("topic", "new_branch", None),
        ("merge", "merge_group", "stale"),
        ("merge", "old_merge_group", "tip"),
    ],
)
def test_the_real_base_is_found_and_fetched(find, history, branch, event, expected):
    payloads = {
        "pull_request": {
            "pull_request": {"head": {"sha": history["head"]}, "base": {"sha": history["stale"]}}
        },
        "push": {"before": history["first"]},
        "new_branch": {"before": "0" * 40},
        "merge_group": {
            "merge_group": {"base_sha": history["stale"], "base_ref": "refs/heads/main"}
        },
        "old_merge_group": {"merge_group": {"base_ref": "refs/heads/main"}},
    }
    assert find(branch, "auto", payloads[event]) == history.get(expected, "")


REFS = [
    ("merge", "HEAD^", "tip"),
    ("merge", "HEAD^2", "head"),
    ("merge", "HEAD~2", "stale"),
    ("merge", "@^2~", "first"),
    ("merge", "HEAD~44", "root"),
    ("topic", "main", "tip"),
    ("topic", "main~1", "stale"),
    ("topic", "origin/main", "tip"),
    ("topic", "origin/main^", "stale"),
    ("topic", "origin/HEAD", "tip"),
    ("topic", "refs/heads/main", "tip"),
    ("topic", "refs/remotes/origin/main", "tip"),
    ("topic", "release/1", "release"),
    ("main", "refs/pull/7/head", "head"),
    ("topic", "light", "old3"),
    ("topic", "v1.0", "old5"),
    ("topic", "tags/v1.0^{}~2", "old3"),
    ("topic", "{stale}", "stale"),
    ("topic", "{stale}^", "fork"),
    ("topic", "{old1:.8}", "old1"),
    ("topic", "{release:.8}", "release"),
    ("topic", "v1.0-2-g{old7:.8}", "old7"),
    ("topic", "main...", "fork"),
    ("merge", "main...", "tip"),
    ("topic", "...origin/main", "fork"),
    ("topic", "origin/main...HEAD", "fork"),
    ("merge", "release/1...HEAD^2", "fork"),
    ("topic", "v1.0...", "old5"),
    ("right", "left...", "tip"),
]


@pytest.mark.parametrize("options", [{}, {"filter": "tree:0"}], ids=["shallow", "partial"])
@pytest.mark.parametrize(("branch", "ref", "expected"), REFS)
def test_a_ref_names_what_it_does_in_a_complete_clone(
    find, history, branch, ref, expected, options
):
    ref = ref.replace("{}", "{{}}").format(**history)
    assert find(branch, ref, **options) == history[expected]


@pytest.mark.parametrize(
    "ref",
    ["mian", "ain", "mian...", "HEAD~99", "HEAD^3", "deadbeef", "main..", "^main", "--all", "*"],
)
def test_a_ref_that_names_nothing_is_refused(find, ref):
    with pytest.raises(GitError, match="names no commit, in this checkout or on origin"):
        find("merge", ref)


def test_a_branch_that_an_earlier_job_left_in_the_clone_is_not_believed(
    find, server, clone, history
):
    clone.run("bash", "-c", server.checkout(history["stale"]), expect=0)
    clone.git("remote", "remove", "origin")
    clone.git("update-ref", "refs/remotes/origin/main", "HEAD")
    assert find("topic", "origin/main") == history["tip"]


def test_a_near_base_does_not_fetch_all_history(find, clone, history):
    assert find("merge", "HEAD^") == history["tip"]
    assert not Repository.require(clone.root).lookup(history["root"])


@pytest.mark.parametrize(("depth", "kept"), [(30, 30), (0, 44)])
def test_the_checkout_keeps_its_history(find, clone, history, depth, kept):
    assert find("main", "main~1", depth=depth) == history["stale"]
    assert clone.git("rev-list", "--count", "HEAD") == str(kept)


def test_a_refused_token_is_not_shown(find):
    with pytest.raises(GitError, match="git ls-remote failed") as refusal:
        find("topic", "main", token="wrong-token-value")
    assert "wrong-token-value" not in str(refusal.value)


def test_a_cached_base_confirms_an_unchanged_result_and_decides_nothing_else(project, tmp_path):
    log, size = tmp_path / "runs", tmp_path / "size"
    project.workloads(f"""
        import os
        @workload(timing=False)
        def step():
            print(os.getcwd(), file=open({str(log)!r}, "a"))
            x = torch.ones(int(open({str(size)!r}).read()), 256)
            return lambda: x @ x.T
    """)
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}

    def measures_the_base(expect):
        log.write_text("")
        project.check("--against", "main", env=env, expect=expect)
        return bool(set(log.read_text().split()) - {str(project.root)})

    size.write_text("512")
    project.torchgate("update", env=env, expect=0)
    project.commit()
    # A clean checkout's result is kept, as on a push to the main branch.
    project.check(env=env, expect=0)
    project.write("notes.txt", "a harmless change")
    assert not measures_the_base(expect=0)
    for kept in (tmp_path / "cache/torchgate/bases").glob("*/*"):
        kept.write_text("{")
    assert measures_the_base(expect=0) and not measures_the_base(expect=0)
    env["DEBUG"] = "1"
    assert measures_the_base(expect=0)
    project.write(".git/info/exclude", "local.yaml")
    project.write("local.yaml", "debug: true")
    assert measures_the_base(expect=0)
    # Beside the kept base, this change would look like an improvement.
    size.write_text("256")
    project.edit("workloads/suite.py", "x @ x.T", "(x @ x.T, x @ x.T)")
    assert measures_the_base(expect=1)
