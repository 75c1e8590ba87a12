"""The new figure in docs/development.md needs nothing but what that page shows."""

import re
import shutil
import sys

from harness import ROOT, sources

PAGE = (ROOT / "docs/development.md").read_text()


def test_an_analysis_a_rule_and_a_line_for_each_gate_a_new_figure(project):
    shutil.copytree(ROOT / "checker", project.root / "checker")
    for file, body in re.findall(r'^```py file="(.+?)"\n(.*?)^```$', PAGE, re.M | re.S):
        project.write(file, body)
    for file, body in re.findall(r'^```diff file="(.+?)"\n(.*?)^```$', PAGE, re.M | re.S):
        for hunk in body.split("@@\n"):
            old, new = (
                "".join(line[1:] for line in hunk.splitlines(True) if line[0] in signs)
                for signs in (" -", " +")
            )
            project.edit(file, old, new)

    def torchgate(*arguments, expect):
        env = {"PYTHONPATH": str(project.root / "checker")}
        return project.run(sys.executable, "-m", "torchgate", *arguments, env=env, expect=expect)

    project.workloads("@workload(timing=False)\ndef a():\n    return lambda: torch.ones(9).max()")
    torchgate("update", expect=0)
    project.edit("workloads/suite.py", "max()", "sort()[0][-1]")
    (finding,) = torchgate("check", "--format", "json", expect=1).findings("a", "regression")
    assert (finding["rule"], finding["current"]) == ("sort", 1) and "sort()" in sources(finding)[0]
