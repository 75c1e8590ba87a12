"""Estimated timelines in the Trace Event format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from torchgate.model.snapshot import Result


def render(results: Sequence[Result]) -> str:
    """A workload is a process, and its host and its streams are threads."""
    events = (each for number, result in enumerate(results, 1) for each in _events(number, result))
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'


def _events(process: int, result: Result) -> Iterator[dict[str, Any]]:
    assert result.timeline
    title = f"{result.name} ({result.target}), estimated"
    yield {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": title}}
    for thread, (track, spans) in enumerate(result.timeline.tracks.items(), 1):
        where = {"pid": process, "tid": thread}
        yield {"ph": "M", "name": "thread_name", **where, "args": {"name": track}}
        ends = [*(span.start for span in spans[1:]), float("inf")]
        for span, end in zip(spans, ends, strict=False):
            # Perfetto drops a span that rounding has made overlap the next.
            seconds = max(min(span.seconds, end - span.start - 1e-9), 0)
            times = {"ts": round(span.start * 1e6, 3), "dur": round(seconds * 1e6, 3)}
            line = {"line": span.at} if span.at else {}
            yield {"ph": "X", "name": span.name, "cat": span.bound, **where, **times, "args": line}
