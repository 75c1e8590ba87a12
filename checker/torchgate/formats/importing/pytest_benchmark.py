"""Reads the JSON that `pytest --benchmark-json` writes."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from torchgate.formats import json_text
from torchgate.model.errors import FileError
from torchgate.model.snapshot import Environment, Result
from torchgate.model.timings import Round, Timing

MAX_SAMPLES = 400


def recognises(text: str) -> bool:
    """An object with one of its keys. Inside a JSON log's message the quotes would be escaped."""
    keys = r'"(?:machine_info|commit_info|benchmarks)"\s*:'
    return bool(re.match(r'\s*\{\s*"', text) and re.search(keys, text)) and not re.match(
        r"\s*\{.*\}\s*\n\s*\S", text
    )


def results(path: Path, data: bytes, blank: Result) -> list[Result]:
    document = json_text.parse(path, data).data
    try:
        machine = document.get("machine_info", {})
        environment = Environment(
            machine=str(machine.get("cpu", {}).get("brand_raw") or machine.get("machine", "")),
            python=str(machine.get("python_version", "")),
        )
        entries = document["benchmarks"]
        names = [entry["name"] for entry in entries]
        key = "name" if len(set(names)) == len(names) else "fullname"
        results = [
            replace(
                blank,
                name=blank.name if len(entries) == 1 else f"{blank.name}[{entry[key]}]",
                environment=environment,
                timing=_timing(entry["stats"]),
            )
            for entry in entries
        ]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise FileError(path, f"is not pytest-benchmark's JSON: {error!r}") from error
    if not results:
        raise FileError(path, "holds no benchmarks")
    return results


def _timing(stats: dict[str, Any]) -> Timing:
    """Without raw data, the five-number summary stands in for the samples."""
    samples = [float(x) for x in stats.get("data") or ()]
    if not samples:
        samples = [float(stats[key]) for key in ("q1", "q1", "median", "q3", "q3")]
    elif len(samples) > MAX_SAMPLES:
        ordered = sorted(samples)
        samples = [ordered[len(ordered) * n // MAX_SAMPLES] for n in range(MAX_SAMPLES)]
    if min(samples) <= 0:
        raise ValueError("a time is not positive")
    return Timing(float(stats["median"]), float(stats["iqr"]), (Round(tuple(samples)),))
