"""Shows how far the prices are from a profiler's times: as a table, and as a plot."""

from __future__ import annotations

import math
from itertools import islice

from torchgate.model.profiled import Calibration
from torchgate.model.units import amount, duration
from torchgate.report.svg import COLOURS, GRID, INK, Canvas
from torchgate.report.text import inert

_LEFT, _TOP, _SIDE, _MAX_LEFT_OUT = 60, 30, 400, 3


def text(found: Calibration) -> str:
    lines = [f"{'kind':<14}{'ops':>8}{'measured':>11}{'estimated':>11}{'error':>8}"]
    for each in (*found.kinds, found.total):
        times = "".join(f"{duration(n):>11}" for n in (each.measured, each.estimated))
        lines.append(f"{each.kind:<14}{amount(each.ops):>8}{times}{each.error:>+8.1%}")
    if rest := sum(found.left_out.values()):
        share = rest / (rest + found.total.measured)
        names = ", ".join(inert(each)[:60] for each in islice(found.left_out, _MAX_LEFT_OUT))
        lines.append(f"{share:.1%} of the kernels' time could not be priced, most of it in {names}")
    return "\n".join(lines) + "\n"


def plot(found: Calibration) -> str:
    """An SVG file, with a dot for each op on logarithmic axes."""
    canvas = Canvas(f"Estimated against measured time on {found.chip}", 620, 480)
    powers = [math.log10(n) for each in found.points for n in (each.measured, each.estimated)]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1

    def at(measured: float, estimated: float) -> tuple[int, int]:
        x, y = (_SIDE * (math.log10(each) - low) / (high - low) for each in (measured, estimated))
        return round(_LEFT + x), round(_TOP + _SIDE - y)

    least, most = 10.0**low, 10.0**high
    for level in (10.0**each for each in range(low, high + 1)):
        canvas.line((at(level, least), at(level, most)), GRID)
        canvas.line((at(least, level), at(most, level)), GRID)
        canvas.text(at(level, least)[0], _TOP + _SIDE + 16, duration(level), "middle")
        canvas.text(_LEFT - 6, at(least, level)[1] + 4, duration(level), "end")
    canvas.line((at(least, least), at(most, most)), INK, dashed=True)
    canvas.text(_LEFT + _SIDE / 2, _TOP + _SIDE + 36, "measured", "middle")
    for number, (kind, colour) in enumerate(zip(found.kinds, COLOURS, strict=False)):
        own = {at(e.measured, e.estimated) for e in found.points if e.kind == kind.kind}
        for place in sorted(own):
            canvas.dot(*place, colour)
        label = f"{kind.kind} {kind.error:+.0%}"
        canvas.text(_LEFT + _SIDE + 20, _TOP + 12 + 18 * number, label, fill=colour)
    return canvas.svg()
