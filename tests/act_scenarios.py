"""Runs the real action.yml under act, and prints what happened as JSON.

act opens a socket at start-up, so this refuses to run outside a loopback-only network namespace.
"""

import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import yaml
from fake_git import GitServer
from fake_github import READ_TOKEN, REPO, TOKEN, FakeGitHub
from harness import CURRENT_TORCH, ROOT, Project

from torchgate.virtual.building import cache_folder

SUITE = """
import os

@workload(params={"n": [1, 2]}, timing=False)
def step(n):
    assert not [value for value in os.environ.values() if "s3cret" in value or "token-value" in value]
    x = torch.ones(n)
    return lambda: x.sum()
"""
SCRIPT = """
import torch
WIDTH = 2048
model = torch.nn.Linear(WIDTH, WIDTH, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    model(torch.randn(8192, WIDTH, device="cuda")).sum().backward()
    optimizer.step()
"""
# Stand-ins that keep artifacts and caches in a folder.
UPLOAD = 'mkdir -p "$STORE/$NAME" && if [ -d "$P" ]; then cp -R "$P"/. "$STORE/$NAME"; else cp "$P" "$STORE/$NAME"; fi'
DOWNLOAD = 'mkdir -p "$P" && cp -R "$STORE"/$PATTERN "$P"'
FOLDER = 'P="$(head -1 <<< "$P")"; P="${P%/\\*}"; '
STAND_INS = {
    "upload": UPLOAD,
    "download": DOWNLOAD,
    "restore": FOLDER
    + 'for kept in "$STORE"/../cache/"$KEY"*; do [ ! -d "$kept" ] || { mkdir -p "$P" && cp -R "$kept"/. "$P" && echo "restored $KEY"; }; done',
    "save": FOLDER
    + 'mkdir -p "$STORE/../cache" && rm -rf "$STORE/../cache/$KEY" && mv "$P" "$STORE/../cache/$KEY" && echo "saved $KEY"',
}
CHECKOUT = 'git init -q . && git remote add origin "file://$ORIGIN" && git fetch -q --depth=1 origin merge && git checkout -q FETCH_HEAD'


def loopback_only():
    assert [
        name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6"))
    ] == ["lo"]
    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH22x", b"lo", up))


class Rig:
    def __init__(self, folder, github):
        self.home = Project(folder)
        self.github = github
        self.origin = Project(folder / "origin")
        self.store = folder / "artifacts"
        self.run = 100
        for name in ("checker", "action.yml", "requirements"):
            copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
            (folder / "action").mkdir(exist_ok=True)
            copy(ROOT / name, folder / "action" / name)
        self.repositories = [f"octo/torchgate@v1={folder / 'action'}"]
        for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
            if "uses" in step:
                self._stand_in(
                    step["uses"], next(s for w, s in STAND_INS.items() if w in step["uses"])
                )
        self.origin.workloads(SUITE)
        self.origin.write("click.py", "raise SystemExit('the checker imported the project')")
        self.origin.run(
            sys.executable, "-I", "-m", "torchgate", "update", "--python", CURRENT_TORCH, expect=0
        )
        self.base = self.origin.commit()
        self.origin.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.origin.git("branch", "topic")

    def _stand_in(self, ref, script):
        env = {
            "NAME": "${{ inputs.name }}",
            "P": "${{ inputs.path }}",
            "PATTERN": "${{ inputs.pattern }}",
            "KEY": "${{ inputs.key }}",
        }
        action = {
            "name": "stand-in",
            "inputs": {
                name: {"default": ""}
                for name in (
                    "name",
                    "path",
                    "pattern",
                    "overwrite",
                    "key",
                    "restore-keys",
                    "persist-credentials",
                    "python-version",
                )
            },
            "runs": {"using": "composite", "steps": [{"shell": "bash", "env": env, "run": script}]},
        }
        name, _, commit = ref.partition("@")
        self.home.write(f"{name}/action.yml", yaml.dump(action))
        repository = "/".join(name.split("/")[:2])
        self.repositories.append(f"{repository}@{commit}={self.home.root / repository}")

    def adopt(self, *words):
        """Start again, from a script that `init` has set up. Returns the workflow that it wrote."""
        self.origin = Project(self.home.root / "adopted")
        self.origin.write("train.py", SCRIPT)
        self.origin.git("init", "--quiet", "--initial-branch=main")
        self.origin.torchgate("init", "--action", "octo/torchgate@v1", *words, expect=0)
        self.origin.torchgate("update", "--virtual", "l4", expect=0)
        self.base = self.origin.commit()
        self.origin.git("config", "uploadpack.allowAnySHA1InWant", "true")
        self.origin.git("branch", "topic")
        written = yaml.safe_load((self.origin.root / ".github/workflows/torchgate.yml").read_text())
        checkout, python = (step["uses"] for step in written["jobs"]["gate"]["steps"][:2])
        self._stand_in(checkout, CHECKOUT)
        self._stand_in(python, f'echo {Path(sys.executable).parent} >> "$GITHUB_PATH"')
        return written

    def push(self, old, new, file="workloads/suite.py"):
        """Change the topic branch, and make the test merge as GitHub does."""
        self.origin.git("switch", "--quiet", "topic")
        self.origin.edit(file, old, new)
        self.head = self.github.pulls[0]["head"]["sha"] = self.origin.commit()
        patch = self.origin.git("diff", "main...topic", "--", file).partition("@@")
        self.github.files, self.github.patches[file] = [file], "".join(patch[1:])
        self.origin.git("switch", "--quiet", "-C", "merge", "main")
        self.origin.git("merge", "--quiet", "--no-ff", "--no-edit", "topic")

    def pull_request(self, head_repo=1):
        head, base = (
            {"sha": self.head, "repo": {"id": head_repo}},
            {"sha": self.base, "repo": {"id": 1}},
        )
        return "pull_request", {
            "number": 7,
            "pull_request": {"number": 7, "head": head, "base": base},
        }

    def act(self, event, jobs, token=TOKEN, **more):
        self.run += 1
        shutil.rmtree(self.store, ignore_errors=True)
        self.store.mkdir()
        flow = self.home.write(
            "flow/flow.yml", yaml.dump({"name": "test", "on": event[0], "jobs": jobs})
        )
        self.home.write("flow/event.json", json.dumps(event[1]))
        variables = {
            "GITHUB_API_URL": self.github.url,
            "GITHUB_GRAPHQL_URL": f"{self.github.url}/graphql",
            "GITHUB_REPOSITORY": REPO,
            "GITHUB_RUN_ID": self.run,
            "PIP_NO_INDEX": 1,
            "PIP_FIND_LINKS": ROOT / ".tools/wheels",
            "STORE": self.store,
            "ORIGIN": self.origin.root,
            **more,
        }
        command = [
            Path(sys.executable).with_name("act"),
            event[0],
            "-W",
            flow,
            "-e",
            "event.json",
            "--json",
        ]
        command += [
            "-P",
            "ubuntu-latest=-self-hosted",
            *("-P", "ubuntu-24.04=-self-hosted", "--no-skip-checkout"),
            "--action-offline-mode",
            "--no-cache-server",
        ]
        command += ["--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"]
        command += [
            "--container-daemon-socket",
            "-",
            "-s",
            f"GITHUB_TOKEN={token}",
            "--insecure-secrets",
        ]
        command += [word for each in self.repositories for word in ("--local-repository", each)]
        command += [
            word for name, value in variables.items() for word in ("--env", f"{name}={value}")
        ]
        env = {
            "PATH": f"{Path(CURRENT_TORCH).parent}:/usr/bin:/bin",
            "HOME": str(self.home.root / "home"),
        }
        env["ACT_DISABLE_VERSION_CHECK"] = "1"
        done = subprocess.run(command, cwd=flow.parent, env=env, capture_output=True, text=True)
        uploads = {folder.name: Project(folder).files() for folder in self.store.glob("*")}
        for name, files in uploads.items():
            self.github.add_artifact(self.run, name, files)
        return {
            "code": done.returncode,
            "log": done.stdout + done.stderr,
            "suggestions": [each["body"] for each in self.github.review_comments],
            "comments": [dict(each) for each in self.github.comments],
            "artifacts": {
                name: {n: d.decode() for n, d in files.items()} for name, files in uploads.items()
            },
        }


def job(checkout=CHECKOUT, more=None, **inputs):
    outputs = (
        'echo "outputs: ${{ steps.gate.outputs.verdict }} ${{ steps.gate.outputs.regressions }}"'
    )
    steps = [
        {"run": checkout or "true"},
        {"id": "gate", "uses": "octo/torchgate@v1", "with": inputs},
        {"if": "always()", "run": f'{outputs}; echo "dirty: [$(git status --porcelain)]"'},
    ]
    return {"runs-on": "ubuntu-latest", "steps": steps} | (more or {})


def scenarios(rig):
    rig.push("x.sum()", "x.sum().item()")
    yield "regression", rig.act(rig.pull_request(), {"gate": job(jobs="2")})
    rig.push("x.sum().item()", "x.mean()")
    yield "fix", rig.act(rig.pull_request(), {"gate": job()})

    rig.push("x.mean()", "x.tolist()")
    rig.github.comments.clear()
    rig.github.pulls[0]["head"] |= {"label": "stranger:topic", "repo": {"id": 2}}
    yield "fork", rig.act(rig.pull_request(head_repo=2), {"gate": job()}, READ_TOKEN)
    source = {"id": 2, "owner": {"login": "stranger"}}
    run = {
        "id": rig.run,
        "event": "pull_request",
        "head_sha": rig.head,
        "head_branch": "topic",
        "head_repository": source,
    }
    yield (
        "relay",
        rig.act(("workflow_run", {"workflow_run": run}), {"relay": job(False, mode="comment")}),
    )

    rig.github.comments.clear()
    matrix = {"strategy": {"matrix": {"shard": [1, 2]}, "max-parallel": 1}}
    jobs = {
        "measure": job(more=matrix, mode="measure", shard="${{ matrix.shard }}/2"),
        "report": job(more={"needs": "measure"}, mode="report"),
    }
    yield "matrix", rig.act(rig.pull_request(), jobs)

    rig.github.comments.clear()
    with GitServer(rig.origin) as private:
        # The runner prints a step's script, and this one holds the token.
        script = rig.home.write(
            "checkout.sh", private.checkout("merge", sparse=["workloads", "baselines"])
        )
        jobs = {"gate": job(f"bash {script}", against="HEAD^")}
        more = {
            "GITHUB_SERVER_URL": private.url,
            "GITHUB_RUN_ATTEMPT": 2,
            "PIP_FIND_LINKS": "/none",
        }
        yield "sparse", rig.act(rig.pull_request(), jobs, **more) | {"answers": private.answers}

    rig.github.comments.clear()
    rig.github.pulls[0]["head"] |= {"label": "octo:topic", "repo": {"id": 1}}
    jobs = rig.adopt("--virtual", "h100", "--phase-budget", "0", "train.py")["jobs"]
    jobs["gate"]["steps"][-1]["with"] = {"virtual": "l4", "blame": "true"}
    # Building the virtual GPU again would take a minute.
    for built in cache_folder(os.environ).glob("cuda-*/"):
        shutil.copytree(built, rig.home.root / "home/.cache/torchgate" / built.name, symlinks=True)
    rig.origin.git("branch", "merge")
    yield "written, on main", rig.act(("push", {"before": "0" * 40}), jobs)
    rig.push("2048", "4096", "train.py")
    yield "written", rig.act(rig.pull_request(), jobs)


if __name__ == "__main__":
    loopback_only()
    with FakeGitHub() as server:
        print(json.dumps(dict(scenarios(Rig(Path(sys.argv[1]), server)))))
