"""`torchgate profile`"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from torchgate.cli import flags, script
from torchgate.cli.console import emit, say
from torchgate.cli.project import Project, holds_code
from torchgate.formats import files, results
from torchgate.judge import merge
from torchgate.judge.fixes import with_tried
from torchgate.judge.profile import profile
from torchgate.model.errors import InputError
from torchgate.model.profile import Profile
from torchgate.model.report import EXIT_CODES, REPORT_VERSION, Report, Row, verdict_of
from torchgate.model.snapshot import Snapshot
from torchgate.model.summary import slowest
from torchgate.report import junit, trace
from torchgate.report import profile as layout

_ABOUT_A_BASE = ("against", "against_python", "base_setup", "base", "blame")
_NEEDS_A_CHIP = "--try-fixes needs an estimated step, so give a chip, as in --virtual h100"


def _junit(found: Profile) -> str:
    rows = tuple(Row(each.workload, each.target) for each in found.workloads)
    return junit.render(Report(REPORT_VERSION, verdict_of(found.findings), found.findings, rows))


_RENDERERS: dict[str, Callable[[Profile], str]] = {
    "text": layout.render,
    "json": results.encode_report,
    "markdown": layout.markdown,
    "junit": _junit,
}


@click.command("profile", cls=script.Command)
@click.argument(
    "inputs", nargs=-1, type=click.Path(path_type=Path), metavar="[SNAPSHOT]... [-- SCRIPT ARGS...]"
)
@click.option(
    "--format", type=click.Choice([*_RENDERERS, "html", "trace"]), default="text", show_default=True
)
@click.option("-o", "--output", type=flags.FILE, help="Write the profile to this file.")
@click.option(
    "--try-fixes", is_flag=True, help="Measure again with each promising fix. Needs a virtual chip."
)
@script.options
@flags.paths
@flags.measuring
@flags.project
def command(format: str, output: Path | None, words: Sequence[str], **given: Any) -> None:
    """Say what is slow today, with no baseline: in a script, the workloads or snapshots.

    \b
    Examples:
      torchgate profile -- train.py --tiny
      torchgate profile --format html -o profile.html -- train.py
      torchgate profile --virtual h100 --try-fixes -- train.py
      torchgate profile -k decode
    """
    project = Project.without_baselines(given["policy"])
    if output:
        files.check_writable(output)
    if any(given[name] for name in _ABOUT_A_BASE):
        say("a profile compares with nothing, so no base is measured")
    given |= {**dict.fromkeys(_ABOUT_A_BASE), "whole_timeline": format == "trace"}
    source = click.get_current_context().get_parameter_source("timing")
    given["timing"] &= source is not ParameterSource.DEFAULT
    if not words and len(given["inputs"]) == 1 and script.is_one(given["inputs"][0]):
        words, given["inputs"] = [str(given["inputs"][0])], ()
    if given["try_fixes"] and (not all(map(holds_code, given["inputs"])) or not given["trace"]):
        raise InputError("--try-fixes measures and traces, so it takes no snapshot or --no-trace")
    if given["try_fixes"] and words and not given["virtual"]:
        raise InputError(_NEEDS_A_CHIP)
    if words:
        snapshots = [_measure_script(project, words, given)]
    else:
        script.refuse_options(given)
        snapshots = project.snapshots(given, to_store=False)
    run = merge.merge(snapshots, given["keywords"], whole=not given["shard"])
    found = profile(run, project.policy)
    if given["try_fixes"]:
        found = _with_fixes(found, run, project, words, given)
    if format == "html":
        from torchgate.cli import page

        emit(page.render_profile(found, run, project), output)
    elif format == "trace":
        _emit_trace(found, run, output)
    else:
        emit(_RENDERERS[format](found), output)
    raise click.exceptions.Exit(EXIT_CODES["pass" if found.complete else "error"])


def _with_fixes(
    found: Profile, run: merge.Run, project: Project, words: Sequence[str], given: Mapping[str, Any]
) -> Profile:
    from torchgate.measure import fixes, suite
    from torchgate.measure.variants import open_variants
    from torchgate.measure.workers.progress import Progress

    measured = (slowest(each) for each in run.results.values())
    if not (estimated := [e for e in measured if not e.error and e.cost.get("step_time")]):
        if found.complete:
            raise InputError(_NEEDS_A_CHIP)
        return found
    paths = *given["paths"], *map(str, given["inputs"])
    own = {"script": script.workload(words, given) if words else None, "paths": paths}
    options = flags.options({**given, **own}, project.policy)
    with open_variants(options, Progress(say)) as variants:
        workloads = suite.discover(variants.launcher, options, variants.progress).workloads
        for each in estimated:
            found = with_tried(found, each, fixes.tried(workloads[each.key], each, variants))
    return found


def _emit_trace(found: Profile, run: merge.Run, output: Path | None) -> None:
    if not found.complete:
        say(click.unstyle(layout.render(found)))
    if estimated := [each for ranks in run.results.values() if (each := slowest(ranks)).timeline]:
        emit(trace.render(estimated), output)
    elif found.complete:
        raise InputError("only a virtual chip has a timeline; give one, as in --virtual h100")


def _measure_script(project: Project, words: Sequence[str], given: Mapping[str, Any]) -> Snapshot:
    if given["inputs"] or given["paths"]:
        raise InputError("give either a script after --, or snapshots or workload files")
    workload = script.workload(words, given)
    snapshot = project.measure({**given, "devices": (), "script": workload}, False)
    for result in snapshot.workloads:
        if (
            result.error
            and result.error.kind == "wrong-device"
            and not (given["devices"] or given["virtual"])
        ):
            device = result.error.subject
            say(f"the script runs on {device}, so it is measured there")
            return _measure_script(project, words, {**given, "devices": (device,)})
    return replace(snapshot, selection=None)
