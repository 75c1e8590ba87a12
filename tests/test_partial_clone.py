"""Once the Action has found the base, its later steps need nothing more from a private origin."""

import re

import pytest
from fake_git import GitServer
from fake_github import TOKEN
from harness import Project

from torchgate.measure.repo.git import GitError, Repository

CHECKOUTS = {
    "blobless": {"filter": "blob:none"},
    "treeless": {"filter": "tree:0"},
    "small blobs": {"filter": "blob:limit=8"},
    "sparse": {"sparse": ["src", "baselines"]},
    "sparse by pattern": {"sparse": ["/src/", "/baselines/"], "cone": False},
    "blobless with all history": {"filter": "blob:none", "depth": 0},
    "treeless with all history": {"filter": "tree:0", "depth": 0},
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")
    origin = Project(tmp_path / "origin")
    origin.write("data/unchanged.bin", "large and outside the sparse checkout")
    for version in "123":
        for file in ("src/model.py", "baselines/cpu/step.yaml", "docs/conf.py"):
            origin.write(file, f"# {file}\nversion = {version}\n")
        origin.commit()
    with GitServer(origin) as serving:
        yield serving


@pytest.fixture
def prepare(server, project, tmp_path):
    def run(checkout, mode="check"):
        project.run("bash", "-c", server.checkout("main", **checkout), expect=0)
        (tmp_path / "event.json").write_text("{}")
        inputs = {"MODE": mode, "AGAINST": "HEAD^", "COMMENT": "auto", "PAIRING": "auto"}
        inputs |= {"UPLOAD": "true", "FAIL": "true"}
        env = {f"TORCHGATE_{name}": value for name, value in inputs.items()} | {
            "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
            "GITHUB_OUTPUT": str(tmp_path / "output"),
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_SERVER_URL": server.url,
            "GITHUB_TOKEN": TOKEN,
            "RUNNER_TEMP": str(tmp_path),
        }
        done = project.cli("action", "prepare", env=env)
        assert done.code == 0, done.err
        assert 401 not in server.answers
        server.answers.clear()
        base = re.search(r"^base<<\w+\n(.*)", (tmp_path / "output").read_text(), re.MULTILINE)[1]
        assert base == server.origin.git("rev-parse", "HEAD^")
        return Repository.require(project.root), base

    return run


@pytest.mark.parametrize("checkout", CHECKOUTS.values(), ids=CHECKOUTS)
def test_the_base_is_measured_and_compared_without_the_token(
    prepare, server, project, tmp_path, checkout
):
    repository, base = prepare(checkout)
    assert [each.touched for each in repository.python_edits(base)["src/model.py"]] == [[2]]
    assert repository.edited_files(base) == [
        "baselines/cpu/step.yaml",
        "docs/conf.py",
        "src/model.py",
    ]
    assert repository.show(base, "baselines/cpu/step.yaml").endswith(b"version = 2\n")
    with repository.worktree(base, tmp_path / "base") as tree:
        assert (tree.root / "src/model.py").read_text().endswith("version = 2\n")
    assert server.answers == []
    assert project.git("status", "--porcelain") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_what_a_sparse_checkout_leaves_out_is_not_fetched(prepare):
    repository, base = prepare(CHECKOUTS["sparse"])
    assert repository.show(base, "data/unchanged.bin") is None


def test_a_report_job_has_the_baselines_earlier_versions(prepare, server):
    repository, base = prepare(CHECKOUTS["blobless with all history"], "report")
    assert repository.show(base, "baselines/cpu/step.yaml").endswith(b"version = 2\n")
    assert repository.show(f"{base}^", "baselines/cpu/step.yaml").endswith(b"version = 1\n")
    assert server.answers == []
    assert repository.show(f"{base}^", "src/model.py") is None


def test_without_that_step_the_error_names_the_cause(server, project):
    project.run("bash", "-c", server.checkout("main", depth=2, filter="blob:none"), expect=0)
    with pytest.raises(GitError, match="This is a partial clone"):
        Repository.require(project.root).python_edits("HEAD^")


@pytest.mark.parametrize(("lfs", "content"), [(True, "old weights"), (False, "version https")])
def test_the_base_has_lfs_files_if_the_checkout_does(prepare, server, tmp_path, lfs, content):
    server.origin.git("lfs", "install", "--local", "--skip-repo")
    server.origin.git("lfs", "track", "*.pt")
    for weights in ("old weights", "new weights"):
        server.origin.write("model.pt", weights)
        server.origin.commit()
    repository, base = prepare({"lfs": lfs})
    with repository.worktree(base, tmp_path / "base") as tree:
        assert (tree.root / "model.pt").read_text().startswith(content)
    assert server.answers == []
