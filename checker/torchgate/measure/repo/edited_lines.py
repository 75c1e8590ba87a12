"""Finds the edited lines of a workload's code, which may cost nothing themselves.

git knows them while they are uncommitted or a base is given. Otherwise the baseline's digests do.
"""

from __future__ import annotations

import ast
import difflib
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torchgate.measure.repo.edits import Edit, python_source
from torchgate.measure.repo.statements import first_line
from torchgate.model.baseline import Baseline
from torchgate.model.names import assigned_in, words_in
from torchgate.model.snapshot import Location, Result

MAX_LINES = 2000
MAX_EDITS = 20
DIGITS = 4
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMMENT = re.compile(r"(^|\s)#.*")
# By file: the numbers of its lines of code, and their digests.
_Code = tuple[dict[str, list[int]], dict[str, list[str]]]


@dataclass(frozen=True)
class _Statement:
    name: str
    lines: range
    uses: frozenset[str]


@dataclass
class Sources:
    """The project's files as they are during one run."""

    root: Path
    edits: Mapping[str, list[Edit] | None]
    # The edits of files such as YAML, other than the gate's own.
    configs: Mapping[str, list[Edit]] = field(default_factory=dict)
    parsed: dict[str, tuple[list[str], list[_Statement]]] = field(default_factory=dict)
    # A long run saves its snapshot again and again, so each result's code is found once.
    known: dict[frozenset[tuple[str, int]], _Code] = field(default_factory=dict)

    @cached_property
    def touched(self) -> dict[str, set[int]]:
        """Of the files that git tracks."""
        return {f: {n for e in own for n in e.touched} for f, own in self.edits.items() if own}

    def marked(self, result: Result) -> Result:
        """With `touched` set in the locations that the change edited."""

        def mark(at: Location) -> Location:
            is_new = self.edits.get(at.file, ()) is None
            return replace(at, touched=is_new or at.line in self.touched.get(at.file, ()))

        if phases := result.phases:
            found = (
                replace(e, at=mark(e.at), lines=tuple(map(mark, e.lines))) for e in phases.found
            )
            stages = (
                replace(
                    e, condition=e.condition and mark(e.condition), lines=tuple(map(mark, e.lines))
                )
                for e in phases.stages
            )
            phases = replace(phases, found=tuple(found), stages=tuple(stages))
        sites = tuple(replace(site, at=mark(site.at)) for site in result.sites)
        clues = tuple(replace(c, locations=tuple(map(mark, c.locations))) for c in result.clues)
        return replace(result, phases=phases, sites=sites, clues=clues)

    def add_edits(
        self,
        result: Result,
        baseline: Baseline | None,
        modules: Collection[str],
        line: Sequence[str] = (),
    ) -> Result:
        """`modules` are the project's files that the workload imported, and `line` launches it."""
        result = self.marked(result)
        if result.error or not result.at:
            return result
        ran = frozenset(
            (at.file, at.line) for at in (result.at, *result.fed_at, *(s.at for s in result.sites))
        )
        if ran not in self.known:
            code = self._code_of(result)
            self.known[ran] = code, {f: [self._digest(f, n) for n in code[f]] for f in code}
        code, digests = self.known[ran]
        edits = list(self._touched(code, modules))
        for file in code if baseline and not edits else ():
            stored = re.findall("." * DIGITS, baseline.code.get(file, "") if baseline else "")
            edits += self._differing(file, code[file], stored, digests[file]) if stored else ()
        edits += self._in_configs(line, every=not edits) if line else ()
        joined = {file: "".join(each) for file, each in digests.items()}
        return replace(result, code=joined, edits=tuple(edits[:MAX_EDITS]))

    def _in_configs(self, line: Sequence[str], every: bool) -> Iterator[Location]:
        """Those of the files that a launch line names, or else of `every` one."""
        named = [file for file in self.configs if any(word.endswith(file) for word in line)]
        for file in named or (self.configs if every else ()):
            for edit in self.configs[file]:
                for number, text in zip(edit.lines, edit.added, strict=True):
                    if number in edit.touched and _code(text):
                        source = text.strip()[:200].encode(errors="replace").decode()
                        yield Location(file, number, "", source, "edited", True)

    def _code_of(self, result: Result) -> dict[str, list[int]]:
        """Each file's top-level code, the definitions that ran, and those that they name."""
        ran, places = defaultdict(set), (*result.fed_at, *(each.at for each in result.sites))
        for at in filter(None, (result.at, *(at for at in places if not at.library))):
            ran[at.file].add(at.line)
        code, room = {}, MAX_LINES
        for file, lines in ran.items():
            text, statements = self._parse(file)
            reached = [s for s in statements if not s.name or any(n in s.lines for n in lines)]
            named = {each.name: each for each in statements if each not in reached}
            for statement in reached:
                reached += (named.pop(name) for name in statement.uses & named.keys())
            own = sorted({n for each in reached for n in each.lines if _code(text[n - 1])})
            if 0 < len(own) <= room:
                code[file], room = own, room - len(own)
        return code

    def _touched(
        self, code: Mapping[str, list[int]], modules: Collection[str]
    ) -> Iterator[Location]:
        """A line of another imported or executed file counts if it sets a name that this code uses.

        A new file's lines do not.
        """
        edited = {f: lines for f, lines in self.touched.items() if len(lines) <= MAX_LINES}
        for file in filter(edited.__contains__, code):
            yield from (self._at(file, n) for n in code[file] if n in edited[file])
        others = sorted(
            file
            for file in edited.keys() - code.keys()
            if file in modules or self._is_named(file, code)
        )
        texts = (self._parse(f)[0][n - 1] for f, lines in code.items() for n in lines if others)
        used = {word for text in texts for word in words_in(text)}
        for file in others:
            text = self._parse(file)[0]
            for n in (n for n in sorted(edited[file]) if 0 < n <= len(text)):
                if assigned_in(_COMMENT.sub("", text[n - 1])) & used:
                    yield self._at(file, n)

    def _is_named(self, file: str, code: Iterable[str]) -> bool:
        return any(Path(file).name in line for own in code for line in self._parse(own)[0])

    def _differing(
        self, file: str, lines: list[int], old: list[str], new: list[str]
    ) -> Iterator[Location]:
        for kind, _, _, start, end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if kind == "delete":
                at = self._at(file, lines[min(start, len(lines) - 1)])
                yield replace(at, note="a line is gone beside", touched=False)
            elif kind != "equal":
                yield from (replace(self._at(file, n), touched=False) for n in lines[start:end])

    def _at(self, file: str, line: int) -> Location:
        return Location(
            file, line, "", self._parse(file)[0][line - 1].strip()[:200], "edited", True
        )

    def _digest(self, file: str, line: int) -> str:
        text = self._parse(file)[0][line - 1]
        indent = len(text) - len(text.lstrip())
        return f"{zlib.crc32(f'{indent}{_code(text)}'.encode(errors='replace')):08x}"[:DIGITS]

    def _parse(self, file: str) -> tuple[list[str], list[_Statement]]:
        if file not in self.parsed:
            text, tree = python_source(self.root / file)
            self.parsed[file] = text, list(map(_statement, tree.body))
        return self.parsed[file]


def _statement(node: ast.stmt) -> _Statement:
    first = first_line(node)
    uses = frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))
    name = node.name if isinstance(node, _DEFINITIONS) else ""
    return _Statement(name, range(first, (node.end_lineno or first) + 1), uses)


def _code(line: str) -> str:
    return "".join(_COMMENT.sub("", line).split())
