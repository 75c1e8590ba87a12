"""What each format shows, and that other people's text stays text in all of them."""

import re
from dataclasses import replace
from html import unescape
from xml.etree import ElementTree

import click
import pytest
from builders import baseline_of, judge, regression, report_of, result, site, snapshot, timed
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from torchgate.formats import results
from torchgate.github import commands
from torchgate.judge.differences import baseline_edit
from torchgate.model.report import Comparison, Delta, Effect, Finding
from torchgate.model.snapshot import Location
from torchgate.report import html, junit, markdown, text

BLOB = "https://github.example/o/r/blob/abc"
PIECES = ["@octocat", "#12", "GH-3", "`", "```", "\n", "\r", "|", "\\", "<img src=x>", "</details>", "<!--", "[a](b)", "![", "www.a.io", "http://a.io", "::error::", "##[error]", "\x1b[2J", "# ", "1. ", "**", "&#64;x", " "]  # fmt: skip
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def carrying(value):
    return Finding(
        value, value, "workload", "regression", value, value, 0, 1, value,
        (Location(value, 1, value, value, value),), (value,), (Effect(value, 0, 1, value),),
        (Delta(value, 1),), accept=value,
    )  # fmt: skip


def as_html(source):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)


def overview(body):
    """The cells of the opening table and its folded rest, as a reader sees them."""
    opening = as_html(body).partition("<hr")[0].replace("\xa0", " ").replace("\u200b", "")
    rows = (re.findall(r"<td[^>]*>(.*?)</td>", row) for row in opening.split("<tr>"))
    return [[unescape(re.sub("<[^>]*>", "", cell)) for cell in row] for row in rows if row]


def test_the_text_report_says_what_where_and_what_to_do():
    assert click.unstyle(text.render(report_of(regression()))) == (
        "✗ decode (xla-cpu): more host syncs, 0 → 8 in 8 steps\n"
        "    model/cache.py:26   loss.item()\n"
        "    Keep the value as a tensor.\n"
        "  Intended? Run: torchgate update -k decode\n"
        "\n"
        "torchgate failed: 1 regression\n"
    )


def test_one_cause_for_many_workloads_is_one_message():
    errors = [Finding(f"w{n}", "xla-tpu", "workload", "error", "no TPU") for n in range(9)]
    shown = text.render(report_of(*errors))
    assert shown.count("no TPU") == 1 and "and 5 more" in shown


def test_a_comment_opens_with_the_verdict_and_keeps_its_order():
    edit = Finding("", "", "edit", "note", "changes torchgate.yml", details=("+ flops: 90%",))
    findings = (
        edit,
        replace(regression("b"), status="improvement"),
        replace(regression("c"), status="note", excuse="base"),
    )
    body = markdown.render(report_of(*findings, regression()), BLOB)
    assert body.startswith("### ❌ torchgate failed: 1 regression")
    assert re.findall(r"^#### (\w+)", body, re.MULTILINE) == [
        "Regressions",
        "Already",
        "Improvements",
        "Baselines",
    ]
    assert f"({BLOB}/model/cache.py#L26)" in body and "`torchgate update -k decode`" in body


@pytest.mark.parametrize(
    ("old", "new", "cells"),
    [
        ({}, {"counts": {"host_syncs": 200}}, "❌ regressed|more host syncs|host syncs in 8 steps|0|1,600"),
        ({"counts": {"host_syncs": 1}}, {}, "✅ improved|fewer host syncs|host syncs in 8 steps|8|0"),
        ({}, {"fallbacks": {"aten::nonzero": 1}}, "❌ regressed|aten::nonzero falls back to the CPU|aten::nonzero in 8 steps|0|8"),
        ({"cost": {"flops": 900}}, {"cost": {"flops": 3e9}}, "❌ regressed|more matmul and convolution FLOPs|matmul and convolution FLOPs per step|900|3.00 G"),
        ({"cost": {"unfused_attention": 0, "fused_attention": 1}}, {"cost": {"unfused_attention": 1, "fused_attention": 0}}, "❌ regressed|attention no longer runs as one fused kernel|unfused attention calls per step|0|1"),
        ({"timing": timed(1e-3)}, {"timing": timed(2e-3)}, "❌ regressed|slower|step time|1.01 ms|2.02 ms"),
    ],
)  # fmt: skip
def test_the_table_has_the_judges_cause_and_figure(old, new, cells):
    report = judge(result(target="cpu", **old), result(target="cpu", **new))
    assert overview(markdown.render(report)) == [["step (cpu)", *cells.split("|")]]


def test_the_table_has_one_row_for_each_changed_workload_worst_first():
    timing = Comparison("paired", 0.010, 0.001, 0.012, 0.001, 1.2)
    more = "more instructions, 1,000 → 2,001 per step, +100.0%"
    findings = (
        Finding("", "", "edit", "note", "changes torchgate.yml"),
        Finding("quiet", "cpu", "probe", "note", "a probe is missing"),
        Finding("edited", "cpu", "edit", "note", "changes its baseline"),
        Finding("a", "cpu", "timing", "note", "slower, …", timing=timing, excuse="accepted"),
        Finding("b", "cpu", "flops", "improvement", "fewer FLOPs"),
        Finding("b", "cpu", "instructions", "regression", more, "instructions", 1000.2, 2000.7),
        Finding("b", "cuda", "expectation", "regression", "mm is 9, above 2", "mm", 2, 9),
        Finding("c", "cpu", "baseline", "new", "has no baseline"),
        Finding("w.py", "", "workload", "error", "raised"),
    )
    assert ["|".join(row) for row in overview(markdown.render(report_of(*findings)))] == [
        "w.py|❌ not measured|raised|–|–|–",
        "b (cpu)|❌ regressed|more instructions (and 1 other finding)|instructions per step|1,000|2,001",
        "b (cuda)|❌ regressed|mm is 9, above 2|–|–|–",
        "c (cpu)|❌ new|has no baseline|–|–|–",
        "a (cpu)|✅ accepted|slower|step time|10 ms|12 ms",
        "edited (cpu)|⚠️ baseline edited|changes its baseline|–|–|–",
    ]


def test_a_count_that_update_accepted_has_its_row():
    old, new = result(), result(counts={"executions": 2, "host_syncs": 1})
    edit = baseline_edit("step.yaml", baseline_of(old), baseline_of(new))
    (row,) = overview(markdown.render(report_of(edit)))
    assert row[1:] == ["⚠️ baseline edited", "changes step.yaml", "host syncs", "0", "8"]


def test_there_is_no_table_when_nothing_changed():
    assert "|" not in markdown.render(judge(result(), result()))


def test_findings_are_ruled_off_from_the_table_and_each_other():
    page = as_html(markdown.render(report_of(regression("a"), regression("b"))))
    table, first, second = page.split("<hr />")
    assert "</table>" in table and "-k a" in first and "-k b" in second


@pytest.mark.parametrize("name", ["w", "🐌" * 300])
def test_a_flood_of_workloads_leaves_the_room_to_the_findings(name):
    report = report_of(*(regression(f"{n}{name}") for n in range(3000)))
    body = markdown.render(report, BLOB, markdown.COMMENT_LIMIT)
    opening, _, findings = body.partition("#### Regressions")
    assert len(opening.encode()) < 9000 and len(findings.encode()) > 50_000
    assert len(body.encode()) <= markdown.COMMENT_LIMIT
    assert f"and {3000 - len(overview(body)):,} more workloads changed" in opening
    assert 0 < len(overview(opening.partition("<details>")[0])) <= 15


@given(hostile)
def test_text_cannot_leave_its_cell(value):
    finding = replace(carrying(value), message=f"x{value}, 0 → 1{value}")
    (row,) = overview(markdown.render(report_of(finding)))
    assert (row[1], *row[4:]) == ("❌ regressed", "0", "1")


def test_a_line_in_a_library_is_shown_but_neither_linked_nor_annotated():
    inside = Location("transformers/trainer.py", 90, source="loss.item()", library=True)
    report = report_of(regression(locations=(inside, Location("train.py", 4))))
    page = as_html(markdown.render(report, BLOB))
    assert "transformers/trainer.py:90" in page
    assert re.findall(r'href="([^"]*)', page) == [f"{BLOB}/train.py#L4"]
    assert next(commands.annotate(report)).startswith("::error file=train.py,line=4,")
    only = report_of(regression(locations=(inside,)))
    assert next(commands.annotate(only)).startswith("::error title=")


def test_3000_findings_are_cut_worst_first_and_cannot_hide_an_edit():
    error = Finding("broken", "cpu", "workload", "error", "raised")
    edit = Finding("", "", "edit", "note", "changes torchgate.yml")
    report = report_of(*(regression(f"wörk{n}") for n in range(3000)), edit, error)
    body = markdown.render(report, BLOB, markdown.COMMENT_LIMIT)
    shown = body.count("Intended?")
    assert 50_000 < len(body.encode()) < 65_000
    assert body.index("broken") < body.index("wörk0") and "changes torchgate.yml" in body
    assert f"and {3000 - shown:,} more findings" in body


@given(hostile)
def test_markdown_cannot_be_injected(value):
    page = as_html(
        markdown.render(report_of(carrying(value), replace(carrying(value), rule="x")), BLOB)
    )
    allowed = {"h3", "h4", "p", "ul", "li", "strong", "code", "pre", "a", "details", "summary"}
    assert set(re.findall(r"</?([!\w]+)", page)) <= allowed | {
        "hr",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert page.count("<h3") == page.count("<h4") == 1 and page.count("<details>") == page.count(
        "</details>"
    )
    assert all(link.startswith(BLOB) for link in re.findall(r'href="([^"]*)', page))
    prose = unescape(re.sub(r"<code.*?</code>|<[^>]*>", " ", page, flags=re.DOTALL))
    assert not re.search(r"@\w|#\d|GH-\d|www\.|://", prose)


@given(hostile)
def test_logs_cannot_issue_workflow_commands(value):
    report = report_of(carrying(value))
    for render in (text.render, markdown.render, junit.render, results.encode_report):
        shown = click.unstyle(render(report))
        assert "##[" not in shown and "\x1b" not in shown
        assert not any(line.lstrip().startswith("::") for line in shown.splitlines())
    (annotation,) = commands.annotate(report)
    assert re.fullmatch(r"::error file=[^:,\r\n]*,line=1,title=[^:,\r\n]*::[^\r\n]*", annotation)


def test_annotations_are_the_worst_few_with_repository_paths():
    report = replace(report_of(*(regression(f"w{n}") for n in range(30))), prefix="python")
    lines = list(commands.annotate(report))
    assert len(lines) == 9
    assert lines[0].startswith(
        "::error file=python/model/cache.py,line=26,title=torchgate w0 (xla-cpu)::more"
    )


def test_junit():
    broken = Finding("b\x00<", "cpu", "workload", "error", "raised")
    suite = ElementTree.fromstring(junit.render(report_of(regression(), broken)))[0]
    assert suite.attrib == {"name": "torchgate", "tests": "2", "failures": "1", "errors": "1"}
    assert "model/cache.py:26" in suite.find("testcase/failure").text


def test_html_escapes_what_it_is_given():
    page = html.render(report_of(carrying("<script>$x_{</script>")), [], {})
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_the_html_page_is_self_contained_and_shows_history(project):
    project.write("model.py", "def step():\n    loss = f()\n    loss.item()\n")
    for syncs in (2, 0):
        old = result(target="cpu", counts={"host_syncs": syncs}, timing=timed(1e-3))
        project.cli("update", project.snapshot(snapshot(old)))
        project.commit()
    sites = (site(3, "loss.item()", host_syncs=8),)
    new = result(target="cpu", counts={"host_syncs": 1}, timing=timed(1e-3), sites=sites)
    done = project.cli("check", project.snapshot(snapshot(new)), "--format", "html")
    assert done.code == 1 and "loss = f()" in done.out
    charts = re.findall(r'<img alt="([^"]*)" src="data:image/svg', done.out)
    assert {"host syncs in each step", "timing distribution", "trend of host syncs"} <= set(charts)
    assert not re.search(r"https?://|<script|<link", done.out)
