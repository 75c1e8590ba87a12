"""The docs' examples run, and do what the docs say.

A block with `title="FILE"` is written to that file, and a block marked `sh run` is run. In
rules.md, each diff goes from a bad step to a good one.
"""

import os
import re
import sys
import textwrap

import pytest
from harness import ROOT, sources

from torchgate import rules
from torchgate.cli.main import COMMANDS, cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RULES = (ROOT / "docs/rules.md").read_text()
SECTIONS = dict(re.findall(r"^### ([\w-]+)\n(.*?)(?=^##|\Z)", RULES, re.MULTILINE | re.DOTALL))
DIFFS = {
    rule: block[3]
    for rule, text in SECTIONS.items()
    if (block := BLOCK.search(text)) and block[1] == "diff"
}


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```sh run" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run(project, page):
    for language, info, body in BLOCK.findall(page.read_text()):
        if title := re.search(r'title="(.+)"', info):
            project.write(title[1], body)
        elif (language, info) == ("sh", " run"):
            project.run(
                "bash",
                "-ec",
                body,
                env={"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"},
                expect=0,
                offline=True,
            )
    assert project.files("baselines")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_left_out_and_links_lead_somewhere(page):
    text = page.read_text()
    for language, info, _ in BLOCK.findall(text):
        assert language != "python" or ("title=" in info and "```sh run" in text)
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_every_rule_metric_and_option_is_documented():
    assert rules.RULES.keys() <= SECTIONS.keys()
    assert [name for name in sorted(rules.STORED) if f"`{name}`" not in RULES] == []
    manual = (ROOT / "docs/commands.md").read_text()
    commands = (cli.get_command(None, name) for name in COMMANDS)
    options = {
        flag
        for each in commands
        for option in each.params
        for flag in option.secondary_opts or option.opts
    }
    assert [flag for flag in options if flag.startswith("--") and flag not in manual] == []


def write_side(project, sign):
    for rule, diff in DIFFS.items():
        device = BLOCK.search(SECTIONS[rule])[2].strip() or "xla"
        where = {"cuda": "virtual='h100'", "tpu": "virtual='v6e-4'"}.get(
            device, f"device={device!r}"
        )
        body = "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (" ", sign))
        env = {"CPU_NUM_DEVICES": 4} if "xs." in diff else {}
        head = "import collections, copy, itertools, logging, torch_xla, torchvision\nimport torch_xla.distributed.spmd as xs\n"
        if device == "cuda":
            head = "import itertools\n"
        head += (
            f"@workload({where}, name={rule!r}, timing=False, env={env})\ndef example(device):\n"
        )
        if not env:
            head += "    x, w = torch.randn(64, 64).to(device), torch.randn(64, 64).to(device)\n"
        head += "    steps = itertools.count(1)\n"
        project.workloads(
            head + textwrap.indent(body + "\nreturn step", "    "), rule.replace("-", "_")
        )


@pytest.fixture(scope="module")
def bad(shared_project):
    write_side(shared_project, "+")
    shared_project.torchgate("update", expect=0, offline=True)
    write_side(shared_project, "-")
    return shared_project.check(expect=1, offline=True)


@pytest.mark.parametrize("rule", DIFFS)
def test_each_bad_example_trips_its_own_rule(bad, rule):
    (finding,) = bad.findings(rule, "regression")
    assert finding["rule"] == rule
    assert sources(finding)[0] in DIFFS[rule]
