"""Notes on names and patterns that match nothing, and so gate nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from torchgate.judge.merge import Run
from torchgate.model.baseline import Baseline, Key
from torchgate.model.counts import FROM_COUNTERS, FROM_METRICS
from torchgate.model.expectation import Expectation
from torchgate.model.names import matches_glob, nearest, select, spellings
from torchgate.model.policy import Policy, Settings
from torchgate.model.report import Finding
from torchgate.model.summary import family, raw_counters
from torchgate.rules import SETTINGS, STORED

RULE = "policy"
_GLOB_STAR = re.compile(r"(^|(?<=[\w:]))\*")
_NAMESPACES = ("aten", "xla", "torchvision")
# An op that never runs has no counter, so only a name this close to a real one is called a typo.
_TYPO_SIMILARITY = 0.9


def unmatched(run: Run, baselines: Mapping[Key, Baseline], policy: Policy) -> Iterator[Finding]:
    keywords = (*run.keywords, *(word for each in run.selections for word in each.keywords))
    yield from () if run.broken else unmatched_keywords(keywords, run.names)
    for key in filter(baselines.__contains__, run.results):
        yield from _unknown_figures(baselines[key])
    scopes = [("*", "", policy.project)]
    for glob, settings in policy.workloads.items():
        if any(matches_glob(name, glob) for name in run.names):
            scopes.append((glob, f"workloads.{glob}.", settings))
        elif not run.broken:
            yield _note(f"the policy's workloads: {glob!r} matches no workload", glob, run.names)
    for glob, place, settings in scopes:
        if settings != Settings():
            yield from _entries(place, settings, _counters(run, baselines, glob, policy))


def unmatched_keywords(keywords: Iterable[str], names: Collection[str]) -> Iterator[Finding]:
    for keyword in dict.fromkeys(keywords):
        if not select(names, [keyword]):
            yield _note(f"-k {keyword!r} matches no workload", keyword, names)


def _unknown_figures(baseline: Baseline) -> Iterator[Finding]:
    """A counter may have any name, so only one that is nearly a figure's is called a typo."""
    plain = [
        name
        for name in baseline.counters
        if name not in STORED and name.islower() and "::" not in name and nearest(name, STORED, 0.8)
    ]
    for section, names in (("counters", plain), ("cost", baseline.cost)):
        for name in names:
            if family(name) not in STORED:
                message = f"the baseline's {section}: {name!r} is no figure, so it is not judged"
                yield _note(message, name, STORED, baseline.key)


def _counters(run: Run, baselines: Mapping[Key, Baseline], glob: str, policy: Policy) -> set[str]:
    """The counters that these workloads have or had, in every spelling."""
    names: set[str] = set()
    for key in (key for key in {*run.results, *baselines} if matches_glob(key[1], glob)):
        for result in run.results.get(key, ()):
            names.update(raw_counters(result))
        if key in baselines:
            names.update(baselines[key].counters, baselines[key].fallback_ops)
    return {each for name in names for each in spellings(name, policy.renames)}


def _entries(place: str, settings: Settings, counters: set[str]) -> Iterator[Finding]:
    known = {*SETTINGS, *counters}

    def may_match_in_another_job(pattern: str) -> bool:
        """Whether only a target with counters of its own could match, and none was measured."""
        return counters <= STORED and ("::" in pattern or not pattern.islower() or not counters)

    globs: dict[str, Iterable[str]] = {
        "tolerances": settings.tolerances,
        "severities": settings.severities,
        "allow_fallbacks": settings.allow_fallbacks,
    }
    ops = {name for name in counters if "::" in name}
    for section, patterns in globs.items():
        for pattern in patterns:
            # Only a name of the same kind is worth suggesting.
            is_op = "::" in pattern or section == "allow_fallbacks"
            alike = {name for name in ops if _may_be_meant(name, pattern)} if is_op else known - ops
            if not may_match_in_another_job(pattern) and not any(
                matches_glob(n, pattern) for n in known
            ):
                message = f"the policy's {place}{section}: {pattern!r} matches nothing"
                as_glob = pattern.replace(".*", "*").replace(".+", "*")
                yield _note(message, pattern, alike, fix=as_glob, why="it is a glob")
    for expectation in settings.expect:
        pattern = expectation.pattern
        matches = any(re.fullmatch(pattern, name) for name in counters)
        # A count such as compiles may be one that only another job's target has.
        a_count = pattern in FROM_METRICS or pattern in FROM_COUNTERS
        if not (matches or a_count or may_match_in_another_job(pattern)) and _looks_like_typo(
            expectation, counters
        ):
            message = f"the policy's {place}expect: {pattern!r} matches no counter"
            as_regex = _GLOB_STAR.sub(".*", pattern)
            yield _note(message, pattern, counters, fix=as_regex, why="it is a regular expression")


def _may_be_meant(op: str, typed: str) -> bool:
    """A shared namespace alone does not make two ops alike."""
    return bool(nearest(typed.rpartition(":")[2], [op.rpartition(":")[2]], cutoff=0.7))


def _looks_like_typo(expectation: Expectation, known: Collection[str]) -> bool:
    """`unchanged` is meant to match nothing, and `changed` then fails, so both need a sign."""
    pattern = expectation.pattern
    if (
        expectation.at_most
        or _GLOB_STAR.search(pattern)
        or nearest(pattern, known, _TYPO_SIMILARITY)
    ):
        return True
    # Without a namespace, only a count or one of torch_xla's capitalised names could match.
    if ":" not in pattern and pattern.islower():
        return True
    namespaces = {*_NAMESPACES, *(name.partition("::")[0] for name in known if "::" in name)}
    written = re.match(r"(\w+)(:*)", pattern)
    if not written or not written[2]:
        return False
    similar = nearest(written[1], namespaces, 0.65)
    return written[2] != "::" or similar not in ("", written[1])


def _note(
    message: str,
    typed: str,
    choices: Iterable[str],
    key: Key = ("", ""),
    fix: str = "",
    why: str = "",
) -> Finding:
    if fix and fix != typed:
        message += f"; {why}, so did you mean {fix!r}?"
    elif close := nearest(typed, choices, cutoff=0.5):
        message += f"; the nearest is {close!r}"
    return Finding(key[1], key[0], RULE, "note", message, typed)
