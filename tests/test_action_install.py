"""The Action installs only what is pinned, whatever the job's settings or the cache hold."""

import re
import shutil
import sys
import zipfile

import pytest
from harness import ROOT, Project
from packaging.requirements import Requirement

PINS = (ROOT / "requirements/checker.txt").read_text()
WHEELS = ROOT / ".tools/wheels"


@pytest.fixture
def job(tmp_path_factory):
    def step(temporary, name, index, expect=0, **env):
        output = tmp_path_factory.mktemp("step") / "output"
        env |= {"RUNNER_TEMP": str(temporary), "GITHUB_OUTPUT": str(output)}
        env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "PIP_CONFIG_FILE": "/dev/null"}
        script = ROOT / "checker/torchgate/github/install.py"
        done = Project(temporary).run(sys.executable, "-I", script, name, env=env, expect=expect)
        return done.err if expect else dict(re.findall("(.+?)=(.*)", output.read_text()))

    return step


def alter(folder):
    with zipfile.ZipFile(next(folder.glob("requests-*.whl")), "a") as wheel:
        wheel.writestr("extra.py", "")


def test_the_pins_are_few_exact_and_meet_the_packages_needs():
    pinned = dict(re.findall(r"^([\w-]+)==(\S+) (?:;.* )?\\\n +--hash=sha256:", PINS, re.MULTILINE))
    assert pinned.keys() == set(re.findall(r"^[^\s#=]+", PINS, re.MULTILINE)) and len(pinned) == 16
    assert "://" not in PINS and not pinned.keys() & {"matplotlib", "numpy", "setuptools"}
    listed = re.search(
        r"^dependencies = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S
    )
    for needed in map(Requirement, re.findall('"(.+)"', listed[1])):
        assert pinned[needed.name] in needed.specifier


def test_a_cache_spares_the_download_unless_it_was_altered(job, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    key = job(first, "locate", WHEELS)["key"]
    constraints = Project(tmp_path).write("constraints.txt", "click<8")
    settings = {"PIP_CONSTRAINT": str(constraints), "PIP_TARGET": str(tmp_path / "elsewhere")}
    assert job(first, "install", WHEELS, **settings)["downloaded"] == "true"
    assert job(first, "install", WHEELS)["downloaded"] == "false"

    shutil.copytree(first / key, second / key)
    outputs = job(second, "install", tmp_path / "no index")
    assert outputs["downloaded"] == "false"
    Project(second).run(outputs["checker"], "-I", "-m", "torchgate", "comment", "--help", expect=0)

    alter(shutil.copytree(first / key, third / key))
    assert job(third, "install", WHEELS)["downloaded"] == "true"
    assert not list(third.rglob("extra.py"))


def test_a_wheel_with_another_hash_is_refused(job, tmp_path):
    alter(shutil.copytree(WHEELS, tmp_path / "index"))
    said = job(tmp_path / "job", "install", tmp_path / "index", expect=1)
    assert "DO NOT MATCH THE HASHES" in said and "could not be installed" in said
