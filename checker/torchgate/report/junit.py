"""The report as JUnit XML: one test case for each workload."""

from __future__ import annotations

import re
from xml.etree import ElementTree

from torchgate.model.report import FAILING, Finding, Report
from torchgate.report.text import alone, inert

_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def render(report: Report) -> str:
    cases: dict[tuple[str, str], list[Finding]] = {
        (r.target, r.workload): [] for r in report.workloads
    }
    for finding in report.findings:
        cases.setdefault((finding.target, finding.workload), []).append(finding)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="torchgate", tests=str(len(cases)))
    for (target, name), findings in cases.items():
        classname = inert(f"torchgate.{target}".rstrip("."))
        case = ElementTree.SubElement(
            suite, "testcase", classname=classname, name=inert(name or "suite")
        )
        errors = [each for each in findings if each.status == "error"]
        bad = errors + [each for each in findings if each.status in FAILING]
        if bad:
            tag = "error" if errors else "failure"
            element = ElementTree.SubElement(
                case, tag, message=inert(bad[0].message), type=bad[0].rule
            )
            element.text = _text(bad, "✗")
        if others := [each for each in findings if each not in bad]:
            ElementTree.SubElement(case, "system-out").text = _text(others, "·")
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", str(len(suite.findall("*/error"))))
    ElementTree.indent(root)
    return _NOT_XML.sub("?", ElementTree.tostring(root, "unicode", xml_declaration=False)) + "\n"


def _text(findings: list[Finding], mark: str) -> str:
    return "\n".join(line for each in findings for line in alone(each, mark))
