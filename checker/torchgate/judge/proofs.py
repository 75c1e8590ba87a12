"""Puts what undoing hunks has shown at the front of each finding. No status changes."""

from __future__ import annotations

from dataclasses import replace

from torchgate.model.proofs import Proof, ProvedHunk
from torchgate.model.report import Finding
from torchgate.model.snapshot import Location, Result
from torchgate.model.units import plural

MAX_SHOWN = 3
_WITHOUT_HUNKS = {
    "outside": "Checked: the cause is outside this change, since undoing all of it does not help.",
    "unknown": "No hunk was proved to cause this: no mixture that removes it ran in the time.",
}


def with_proof(finding: Finding, result: Result) -> Finding:
    own = (
        each for each in result.proofs if (each.rule, each.metric) == (finding.rule, finding.metric)
    )
    if finding.status != "regression" or not (proof := next(own, None)):
        return finding
    shown = zip(proof.hunks, proof.sources, strict=False) if len(proof.hunks) <= MAX_SHOWN else ()
    first = [Location(each.file, each.line, "", text, "caused by", True) for each, text in shown]
    lines = {(at.file, at.line) for at in first}
    return replace(
        finding,
        locations=(*first, *(at for at in finding.locations if (at.file, at.line) not in lines)),
        details=(_WITHOUT_HUNKS.get(proof.kind) or _sentence(proof), *finding.details),
        proof=proof.hunks,
    )


def _sentence(proof: Proof) -> str:
    names = ", ".join(map(_name, proof.hunks[:MAX_SHOWN]))
    if more := len(proof.hunks[MAX_SHOWN:]):
        names += f" and {plural(more, 'other hunk')}"
    if proof.kind == "narrowed":
        return f"Checked: undoing {names} removes this regression. Time ran out for fewer hunks."
    how = "together" if proof.hunks[1:] else "alone"
    return f"Checked: undoing {names} {how} removes this regression."


def _name(hunk: ProvedHunk) -> str:
    last = f"-{hunk.line + hunk.lines - 1}" if hunk.lines > 1 else ""
    return f"{hunk.file}:{hunk.line}{last}"
