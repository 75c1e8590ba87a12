"""`torchgate action STEP`: the steps of action.yml.

Only `prepare` and `comment` are given the token, and neither runs any of the project's code.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import click

from torchgate.cli import flags, rescue, run
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project, read_snapshots
from torchgate.formats import files, results
from torchgate.github import artifacts, commands, comment, prefetch
from torchgate.github.account import token_in
from torchgate.github.base import BaseFinder
from torchgate.github.client import Client, GitHubError
from torchgate.github.event import Event
from torchgate.github.gate import Gate
from torchgate.github.inputs import Inputs
from torchgate.github.origin import Origin
from torchgate.measure.repo.git import GitError, Repository
from torchgate.model.errors import InputError, TorchgateError
from torchgate.model.report import EXIT_CODES, FAILING, REPORT_VERSION, Finding, Report
from torchgate.report import markdown, text
from torchgate.virtual.building import cache_folder

# A fork names its artifacts, so this bounds the comments that it can cause.
MAX_RELAYED = 16
# A fork's run that waits for approval also counts as completed.
_NEVER_MEASURED = ("action_required", "cancelled", "skipped")
_READ_ONLY = "A fork's or Dependabot's token cannot write: add a workflow with mode: comment."


@dataclass(frozen=True)
class Step:
    inputs: Inputs
    event: Event

    @property
    def folder(self) -> Path:
        return Path(self.inputs["folder"])

    @property
    def report_file(self) -> Path:
        return self.folder / "report" / artifacts.REPORT_FILE

    def project(self) -> Project:
        gate = self.inputs.gate
        return Project.open(Path(gate.baselines), Path(gate.policy) if gate.policy else None)

    def output(self, **values: object) -> None:
        commands.set_outputs(os.environ, {name.replace("_", "-"): v for name, v in values.items()})

    def publish(self, report: Report, exit_code: int) -> None:
        """The log, the summary, annotations and outputs, none of which needs the API."""
        files.write(self.report_file, results.encode_report(report))
        failing = sum(finding.status in FAILING for finding in report.findings)
        self.output(
            verdict=report.verdict,
            regressions=failing,
            report=self.report_file,
            exit_code=exit_code,
        )
        commands.add_summary(os.environ, markdown.render(report, self.event.blob_url(report)))
        emit(text.render(report))
        for annotation in commands.annotate(report):
            click.echo(annotation)

    def stop(self, error: Exception) -> None:
        """Report the error, so that the comment does not keep an earlier run's verdict."""
        if not isinstance(error, TorchgateError | click.BadParameter):
            error = TorchgateError(rescue.describe(error))
        finding = Finding("", "", "input", "error", str(error))
        self.publish(Report(REPORT_VERSION, "error", (finding,)), error.exit_code)


def _warn(message: str) -> None:
    click.echo(commands.command("warning", message))


@click.group("action", hidden=True)
@click.pass_context
def command(context: click.Context) -> None:
    """The steps of the GitHub Action."""
    inputs = Inputs(os.environ)
    context.obj = Step(inputs, Event.read(os.environ, measured_here=inputs["mode"] != "comment"))


@command.command()
@click.pass_obj
def prepare(step: Step) -> None:
    inputs = step.inputs
    inputs.validate()
    if step.event.name == "pull_request_target" and inputs["mode"] in ("check", "measure"):
        raise InputError("pull_request_target would give a fork's code your secrets")
    step.output(
        folder=tempfile.mkdtemp(prefix="torchgate-", dir=os.environ.get("RUNNER_TEMP")),
        id=inputs.own_id,
        snapshots=artifacts.snapshot_prefix(inputs.own_id),
        job=artifacts.of_attempt(inputs.job, step.event.attempt),
        cache=cache_folder(os.environ),
        base="" if inputs["mode"] == "comment" else _find_base(step),
    )


def _find_base(step: Step) -> str:
    inputs = step.inputs
    try:
        repository = Repository.require(Path.cwd().resolve())
        origin = Origin(repository, step.event.server_url, token_in(os.environ))
        ref = inputs["against"] if inputs.names_a_ref else "auto"
        if base := BaseFinder(origin, step.event).find(ref):
            prefetch.base(origin, base, inputs["mode"] != "report" and inputs.measures_the_base)
        if inputs["mode"] != "measure":
            prefetch.history(origin, inputs.gate.baselines)
        return base
    except GitError as error:
        if inputs.names_a_ref:
            raise
        _warn(f"There is no base to compare with, so only baselines count: {error}")
        return ""


@command.command()
@click.pass_obj
def measure(step: Step) -> None:
    path = step.folder / "snapshots" / artifacts.SNAPSHOT_FILE
    try:
        budget = flags.SECONDS(step.inputs["budget"]) if step.inputs["budget"] else None
        snapshot = run.measure_to(
            path, step.project(), step.inputs.measuring() | {"budget": budget}
        )
    except Exception as error:
        step.stop(error)
        return
    failed = step.inputs["mode"] == "measure" and run.show_failures(snapshot)
    step.output(snapshot=path, exit_code=3 if failed else 0)


@command.command()
@click.pass_obj
def judge(step: Step) -> None:
    inputs = step.inputs
    merging = inputs["mode"] == "report"
    source = (
        Path(inputs["snapshots"]) if merging and inputs["snapshots"] else step.folder / "snapshots"
    )
    try:
        project = step.project()
        repository = Repository.find(project.root)
        commit = repository.lookup("HEAD") if repository and merging else ""
        snapshots = read_snapshots(artifacts.downloaded(source))
        joined, baselines = project.join(snapshots, (), commit, merging or not inputs["shard"])
        joined = replace(joined, needs_targets=joined.needs_targets or merging)
        report = project.judge(joined, baselines, _update_command(step), inputs["base"])
    except Exception as error:
        step.stop(error)
        return
    step.publish(report, EXIT_CODES[report.verdict])
    html = step.report_file.with_suffix(".html")
    try:
        from torchgate.cli import page

        files.write(html, page.render(report, joined, baselines, project))
    except Exception as error:  # The verdict and the comment do not need the page.
        _warn(f"The HTML report could not be drawn: {rescue.describe(error)}")
    else:
        step.output(html=html)


def _update_command(step: Step) -> str:
    gate = step.inputs.gate
    if step.inputs["upload"] == "true":
        return gate.update_from_ci(step.event.get("pull_request", "number"), step.event.run)
    # The runner's path to Python means nothing on the author's machine.
    return gate.from_top(flags.update_command(step.inputs.measuring() | {"python": ""}))


@command.command("comment")
@click.pass_obj
def post(step: Step) -> None:
    """Whatever goes wrong here is a warning: it must not change the verdict."""
    try:
        client = Client(step.event.api_url, token_in(os.environ))
        for gate, report in _reports(step, client):
            say(comment.post(report, step.event, client, gate, step.inputs["comment"] == "always"))
    except TorchgateError as error:
        refused = isinstance(error, GitHubError) and error.status == 403 and step.event.is_read_only
        _warn(f"torchgate could not comment. {error} {_READ_ONLY if refused else ''}".strip())


def _reports(step: Step, client: Client) -> Iterator[tuple[Gate, Report]]:
    gate = step.inputs.gate
    if step.inputs["mode"] != "comment":
        yield gate, results.read_report(step.report_file)
        return
    if not step.event.is_relay:
        raise InputError("mode: comment needs the workflow_run event.")
    if step.event.get("workflow_run", "event") != "pull_request":
        return
    source = artifacts.Artifacts(client, step.event.repository)
    name = artifacts.REPORT_PREFIX + gate.id
    uploads = source.named(step.event.run, name)
    found = [
        each for each in uploads if re.fullmatch(r"(\.\d\d?)?", each["name"][len(name) :], re.ASCII)
    ]
    if not found and step.event.get("workflow_run", "conclusion") not in _NEVER_MEASURED:
        raise GitHubError(f"Run {step.event.run} uploaded no report with the id {gate.id}.")
    for each in found[:MAX_RELAYED]:
        yield (
            replace(gate, id=each["name"].removeprefix(artifacts.REPORT_PREFIX)),
            source.report(each),
        )
