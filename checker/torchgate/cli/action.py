"""`torchgate action STEP`: the steps of action.yml, which passes inputs as TORCHGATE_* variables.

Only `prepare` and `comment` are given the token, and neither runs any of the project's code.
"""

from __future__ import annotations

import os
import posixpath
import re
import shlex
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from torchgate.cli import flags, page, run
from torchgate.cli.console import emit, say
from torchgate.cli.project import POLICY_FILES, Project
from torchgate.formats import files, results
from torchgate.github import artifacts, commands, comment
from torchgate.github.account import token_in
from torchgate.github.base import BaseFinder
from torchgate.github.client import Client, GitHubError
from torchgate.github.event import Event
from torchgate.measure.git import GitError, Repository
from torchgate.model.errors import InputError, TorchgateError
from torchgate.model.report import EXIT_CODES, FAILING, REPORT_VERSION, Finding, Report
from torchgate.report import markdown, text

_CHOICES = {
    "mode": ("check", "measure", "report", "comment"),
    "comment": ("auto", "always", "never"),
    "pairing": ("auto", "interleave", "alternate"),
    "upload": ("true", "false"),
    "fail": ("true", "false"),
}


@dataclass(frozen=True)
class Step:
    event: Event

    def input(self, name: str) -> str:
        return os.environ.get(f"TORCHGATE_{name.upper().replace('-', '_')}", "").strip()

    def words(self, name: str) -> tuple[str, ...]:
        try:
            return tuple(shlex.split(self.input(name)))
        except ValueError as error:
            raise InputError(f"the input {name} cannot be split into words: {error}") from error

    @property
    def folder(self) -> Path:
        return Path(self.input("folder"))

    @property
    def label(self) -> str:
        """What sets this job apart from the others of a matrix."""
        parts = (self.input(name) for name in ("device", "platform", "variant", "shard"))
        return re.sub(r"[^\w.+-]+", "_", "-".join(filter(None, parts)), flags=re.ASCII)

    @property
    def id(self) -> str:
        own = self.label if self.input("mode") == "check" else ""
        return comment.check_id(self.input("id") or own or comment.DEFAULT_ID)

    def project(self) -> Project:
        return Project.open(
            Path(self.input("baselines")), Path(p) if (p := self.input("policy")) else None
        )

    def output(self, **values: object) -> None:
        commands.set_outputs(os.environ, {name.replace("_", "-"): v for name, v in values.items()})


@click.group("action", hidden=True)
@click.pass_context
def command(context: click.Context) -> None:
    """The steps of the GitHub Action."""
    context.obj = Step(Event.read(os.environ))


@command.command()
@click.pass_obj
def prepare(step: Step) -> None:
    for name, choices in _CHOICES.items():
        if step.input(name) not in choices:
            raise InputError(
                f"the input {name} must be one of {', '.join(choices)}, not {step.input(name)!r}"
            )
    if step.event.name == "pull_request_target" and step.input("mode") in ("check", "measure"):
        raise InputError(
            "pull_request_target would give a fork's code your secrets. Use pull_request."
        )
    subset = zlib.crc32(f"{step.input('paths')} {step.input('select')}".encode())
    job = f"{os.environ.get('GITHUB_JOB', '')}-{step.label}-{subset:08x}"
    step.output(
        folder=tempfile.mkdtemp(prefix="torchgate-", dir=os.environ.get("RUNNER_TEMP")),
        id=step.id,
        snapshots=artifacts.snapshot_prefix(step.id),
        job=job,
        base=_find_base(step) if step.input("mode") != "comment" else "",
    )


def _find_base(step: Step) -> str:
    against = step.input("against")
    try:
        finder = BaseFinder(
            Repository.require(Path.cwd().resolve()), step.event, token_in(os.environ)
        )
        return finder.find("auto" if against in ("", "none") else against)
    except GitError as error:
        if against not in ("", "auto", "none"):
            raise
        click.echo(
            commands.command(
                "warning", f"No base to compare with, so only baselines count: {error}"
            )
        )
        return ""


@command.command()
@click.pass_obj
def measure(step: Step) -> None:
    names = ("python", "platform", "variant", "shard", "against-python", "pairing", "base")
    given: dict[str, Any] = {name.replace("-", "_"): step.input(name) for name in names}
    given |= {
        "paths": step.words("paths"),
        "keywords": step.words("select"),
        "devices": step.words("device"),
    }
    # Two Pythons are compared on one checkout, unless a commit is named as well.
    automatic = step.input("against") == "auto"
    if (
        step.input("base")
        and step.input("against") not in ("", "none")
        and not (automatic and given["against_python"])
    ):
        given |= {"against": step.input("base"), "base_setup": step.input("base-setup")}
    path = step.folder / "snapshots" / artifacts.SNAPSHOT_FILE
    try:
        given["budget"] = flags.SECONDS(step.input("budget")) if step.input("budget") else None
        snapshot = run.measure_to(path, step.project(), given)
    except (TorchgateError, click.BadParameter) as error:
        _publish(step, _stopped(error), getattr(error, "exit_code", 2))
        return
    failed = [result for result in snapshot.workloads if result.error]
    if step.input("mode") == "measure":
        for result in failed:
            say(f"✗ {result.name}: {result.error and result.error.message}")
    step.output(snapshot=path, exit_code=3 if failed else 0)


@command.command()
@click.pass_obj
def judge(step: Step) -> None:
    merging = step.input("mode") == "report"
    source = (
        Path(step.input("snapshots"))
        if merging and step.input("snapshots")
        else step.folder / "snapshots"
    )
    try:
        project = step.project()
        found = sorted(source.rglob("*.json")) if not source.is_file() else [source]
        snapshots = [results.read_snapshot(file) for file in found]
        repository = Repository.find(project.root)
        commit = repository.lookup("HEAD") if repository and merging else ""
        joined, baselines = project.join(
            snapshots, (), commit, whole=merging or not step.input("shard")
        )
        report = project.judge(joined, baselines, _update_command(step), step.input("base"))
    except TorchgateError as error:
        _publish(step, _stopped(error), error.exit_code)
        return
    _publish(step, report, EXIT_CODES[report.verdict])
    html = step.folder / "report" / "report.html"
    files.write(html, page.render(report, joined, project))
    step.output(html=html)


def _update_command(step: Step) -> str:
    if step.input("upload") == "true":
        number = step.event.get("pull_request", "number")
        command = comment.update_command(number, step.event.run, step.id)
    else:
        paired = step.input("against") not in ("", "none") and step.input("base")
        given = {
            "variant": step.input("variant"),
            "platform": step.input("platform"),
            "paths": step.words("paths"),
        }
        command = flags.update_command(
            given | {"against": paired and paired[:12], "baselines": Path("baselines")}
        )
    folder = step.input("baselines")
    return (
        command
        if Path(folder) == Path("baselines")
        else f"{command} --baselines {shlex.quote(folder)}"
    )


def _stopped(error: Exception) -> Report:
    return Report(REPORT_VERSION, "error", (Finding("", "", "input", "error", str(error)),))


def _publish(step: Step, report: Report, exit_code: int) -> None:
    """The log, the summary, annotations and outputs, none of which needs the API."""
    path = step.folder / "report" / artifacts.REPORT_FILE
    files.write(path, results.encode_report(report))
    failing = sum(finding.status in FAILING for finding in report.findings)
    step.output(verdict=report.verdict, regressions=failing, report=path, exit_code=exit_code)
    commands.add_summary(os.environ, markdown.render(report, step.event.blob_url(report)))
    emit(text.render(report))
    for annotation in commands.annotate(report):
        click.echo(annotation)


@command.command("comment")
@click.pass_obj
def post(step: Step) -> None:
    """Whatever goes wrong here is a warning: it must not change the verdict."""
    folder = step.input("working-directory")
    paths = [
        step.input("baselines"),
        *([step.input("policy")] if step.input("policy") else POLICY_FILES),
    ]
    watched = [posixpath.normpath(posixpath.join(folder, path)) for path in paths]
    try:
        client = Client(step.event.api_url, token_in(os.environ))
        always = step.input("comment") == "always"
        say(comment.post(_report(step, client), step.event, client, step.id, always, watched))
    except TorchgateError as error:
        refused = isinstance(error, GitHubError) and error.status == 403 and step.event.is_read_only
        hint = (
            " A fork's or Dependabot's token cannot write: add a workflow with mode: comment."
            if refused
            else ""
        )
        click.echo(commands.command("warning", f"torchgate could not comment. {error}{hint}"))


def _report(step: Step, client: Client) -> Report:
    if step.input("mode") != "comment":
        return results.read_report(step.folder / "report" / artifacts.REPORT_FILE)
    if not step.event.is_relay:
        raise InputError("mode: comment needs the workflow_run event.")
    source = artifacts.Artifacts(client, step.event.repository)
    # The id comes from this workflow, so a fork cannot open more comments by naming artifacts.
    name = artifacts.REPORT_PREFIX + step.id
    found = [each for each in source.named(step.event.run, name) if each["name"] == name]
    if not found:
        raise GitHubError(f"Run {step.event.run} uploaded no report with the id {step.id}.")
    return source.report(found[0])
