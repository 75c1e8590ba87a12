"""Turns a baseline into YAML and back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import yaml

from torchgate.formats import quantities, yaml_text
from torchgate.formats.document import Document, Place
from torchgate.formats.layouts import PLAIN_FIELDS
from torchgate.model.baseline import (
    BASELINE_VERSION,
    Acceptance,
    Baseline,
    Build,
    InputCost,
    StoredInstructions,
    StoredPhase,
    StoredPhases,
    StoredSite,
    StoredStage,
    StoredTiming,
)
from torchgate.model.fields import Number
from torchgate.model.units import duration

_TEXT_KEYS = (
    *("workload", "source", "note", "recorded_with", "graphs", "sites"),
    *("machine", "python", "torch", "against", "at", "code"),
)
_SITE = re.compile(r"(.+?) (\S+?)((?: \S+=\S+)*)")


class _Flow(dict[str, Any]):
    """A mapping that is written on one line."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Flow, lambda dumper, data: dumper.represent_mapping("tag:yaml.org,2002:map", data, True)
)


def decode(file: object, data: bytes, target: str, workload: str) -> Baseline:
    """`workload` is the name that the file's own name stands for."""
    document = yaml_text.parse(file, data, _TEXT_KEYS)
    document.validate("baseline", BASELINE_VERSION)
    top = document.data
    packages = dict(top.get("recorded_with", {}))
    device, devices = packages.pop("device", ""), int(packages.pop("devices", 0))
    accepted = top.get("accepted", [])
    plain = {name: top[name] for name in PLAIN_FIELDS if name in top}
    plain.setdefault("workload", workload)
    return replace(
        Baseline(target=target, device=device, devices=devices, packages=packages, **plain),
        steps=int(top.get("steps", 0)),
        ranks={int(rank): counts for rank, counts in top.get("ranks", {}).items()},
        methods={name: int(revision) for name, revision in top.get("methods", {}).items()},
        code=_by_name(top.get("code", ())),
        timeline=_by_name(top.get("timeline", ())),
        phases=_phases(top["phases"]) if "phases" in top else None,
        input=InputCost(**top["input"]) if "input" in top else None,
        graphs=tuple(top.get("graphs", ())),
        sites=tuple(
            document.parse(("sites", n), _site, text) for n, text in enumerate(top.get("sites", ()))
        ),
        timing=tuple(
            _timing(document, ("timing", n), entry) for n, entry in enumerate(top.get("timing", ()))
        ),
        instructions=tuple(
            StoredInstructions(_build(entry), entry["total"], entry.get("functions", {}))
            for entry in top.get("instructions", ())
        ),
        accepted=tuple(
            Acceptance(**entry)
            for entry in ([accepted] if isinstance(accepted, dict) else accepted)
        ),
    )


def _by_name(entries: Iterable[str]) -> dict[str, str]:
    return {name: digits for name, _, digits in (each.rpartition(" ") for each in entries)}


def _phases(entry: dict[str, Any]) -> StoredPhases:
    found = tuple(StoredPhase(**each) for each in entry.get("found", ()))
    stages = tuple(StoredStage(**each) for each in entry.get("stages", ()))
    return replace(StoredPhases(**entry), found=found, stages=stages)


def _build(entry: dict[str, Any]) -> Build:
    return Build(entry["machine"], entry["python"], entry["torch"])


def _timing(document: Document, place: Place, entry: dict[str, Any]) -> StoredTiming:
    parsers = {
        "median": quantities.positive_seconds,
        "iqr": quantities.seconds,
        "low": quantities.share,
        "reference": quantities.positive_seconds,
        "waiting": quantities.share,
    }
    values = {
        key: document.parse((*place, key), parser, entry[key])
        for key, parser in parsers.items()
        if key in entry
    }
    return StoredTiming(_build(entry), **values)


def _site(text: str) -> StoredSite:
    match = _SITE.fullmatch(text.strip())
    if not match:
        raise ValueError("a site is written FILE:FUNCTION OP, then any KEY=VALUE")
    fields = dict(field.rsplit("=", 1) for field in match[3].split())
    code, shape = fields.pop("code", ""), fields.pop("shape", "")
    figures = {name: _plain(quantities.split(value)[0]) for name, value in fields.items()}
    return StoredSite(match[1], match[2], code, shape, figures)


def encode(baseline: Baseline) -> str:
    device = {"device": baseline.device, "devices": baseline.devices}
    accepted = [
        _Flow({key: value for key, value in vars(each).items() if value not in ("", 1)})
        for each in baseline.accepted
    ]
    written = {
        **dict.fromkeys(("target", "device", "devices")),
        "source": baseline.source.encode(errors="replace").decode(),
        "origin": "" if baseline.origin == "workload" else baseline.origin,
        "packages": _Flow(_given(device) | dict(sorted(baseline.packages.items()))),
        "counters": _numbers(baseline.counters),
        "fallback_ops": _numbers(baseline.fallback_ops),
        "ranks": {rank: _Flow(_numbers(own)) for rank, own in sorted(baseline.ranks.items())},
        "cost": _numbers(baseline.cost),
        "phases": baseline.phases and _phases_fields(baseline.phases),
        "input": baseline.input and _Flow(_given(vars(baseline.input))),
        "methods": _Flow(sorted(baseline.methods.items())),
        "ops": _Flow(_numbers(baseline.ops)),
        "code": [f"{file} {lines}" for file, lines in sorted(baseline.code.items())],
        "timeline": [f"{track} {digits}" for track, digits in baseline.timeline.items()],
        "graphs": list(baseline.graphs),
        "sites": sorted(map(_site_text, baseline.sites)),
        "timing": [_timing_fields(each) for each in baseline.timing],
        "instructions": [
            vars(each.build) | {"total": _plain(each.total), "functions": _numbers(each.functions)}
            for each in baseline.instructions
        ],
        "accepted": accepted[0] if len(accepted) == 1 else accepted,
    }
    always = (
        "counters",
        "fallback_ops",
        "timing",
        *(k for k in ("phases", "input") if getattr(baseline, k)),
    )
    fields = ({"version": BASELINE_VERSION} | vars(baseline) | written).items()
    kept = {"recorded_with" if k == "packages" else k: v for k, v in fields if v or k in always}
    return yaml.dump(kept, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100_000)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _plain(value: Number) -> Number:
    return int(value) if value == int(value) else value


def _numbers(values: dict[str, Number]) -> dict[str, Number]:
    """Derived counts come first, then torch_xla's own names."""
    order = sorted(values, key=lambda name: (not name.islower() or "::" in name, name))
    return {name: _plain(values[name]) for name in order}


def _phases_fields(phases: StoredPhases) -> dict[str, Any]:
    found, stages = (
        [_Flow(_given(vars(each) | {"cost": _numbers(each.cost)})) for each in own]
        for own in (phases.found, phases.stages)
    )
    return _given(vars(phases) | {"found": found, "stages": stages})


def _site_text(site: StoredSite) -> str:
    fields = _numbers(site.figures) | _given({"code": site.code, "shape": site.shape})
    return " ".join([site.place, site.op, *(f"{key}={value}" for key, value in fields.items())])


def _timing_fields(timing: StoredTiming) -> _Flow:
    def text(seconds: float, digits: int) -> str:
        """Short, unless that would lose digits which somebody typed."""
        while digits < 12 and quantities.seconds(duration(seconds, digits=digits)) != seconds:
            digits += 1
        return duration(seconds, digits=digits).replace("µ", "u")

    fields = vars(timing.build) | {"median": text(timing.median, 3), "iqr": text(timing.iqr, 2)}
    if timing.low:
        fields["low"] = f"{timing.low * 100:g}%"
    if timing.reference:
        fields["reference"] = text(timing.reference, 3)
    if timing.waiting:
        fields["waiting"] = f"{timing.waiting * 100:g}%"
    return _Flow(fields)
