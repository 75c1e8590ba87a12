"""Finds the commit that a run should be compared with, and fetches it into a shallow clone."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from torchgate.github.event import COMMIT, Event
from torchgate.github.origin import EVERYTHING, Origin
from torchgate.measure.repo.git import GitError, fork_sides

DEPTHS = (16, 256, 4096, EVERYTHING)
_NAME_AND_STEPS = re.compile(r"([^~^]*)(.*)", re.DOTALL)
# A short id, alone or as `git describe` ends.
_ABBREVIATED = re.compile(r"(?:.*-g)?[0-9a-f]{4,}", re.IGNORECASE)
_OF_ORIGIN = re.compile(r"(?:(?:refs/)?remotes/)?origin(?:/(.+))?")


class BaseFinder:
    def __init__(self, origin: Origin, event: Event) -> None:
        self.origin = origin
        self.local = origin.offline
        self.event = event

    def find(self, ref: str) -> str:
        """`ref` is "auto" for the event's own base. The result is empty if it has none."""
        if ref != "auto":
            return self._commit(ref)
        if self.event.get("pull_request"):
            return self._of_pull_request()
        if group := self.event.get("merge_group"):
            # Older servers send only the branch that the queue merges into.
            return self._commit(group.get("base_sha") or f"{group.get('base_ref')}...")
        commit = self.event.get("before") or ""
        return self._commit(commit) if commit.strip("0") else ""

    def _of_pull_request(self) -> str:
        """The event's base.sha can lag behind. The test merge's first parent cannot."""
        header = self.local.text("cat-file", "commit", "HEAD").partition("\n\n")[0]
        parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
        if parents[1:] == [self.event.get("pull_request", "head", "sha")]:
            return self._commit(parents[0])
        if not (base := self.event.get("pull_request", "base", "sha")):
            raise GitError("the event does not name the pull request's base")
        return self._commit(f"{base}...")

    def _commit(self, ref: str) -> str:
        """What `ref` would name in a complete clone."""
        if sides := fork_sides(ref):
            left, right = map(self._commit, sides)
            found = self._deepen(lambda: self._fork_point(left, right), left, right)
        else:
            name, steps = _NAME_AND_STEPS.findall(ref)[0]
            start = self._named(name)
            found = start and self._deepen(lambda: self.local.lookup(start + steps), start)
        if not found:
            raise GitError(f"{ref!r} names no commit, in this checkout or on origin")
        return found

    def _named(self, name: str) -> str:
        here = self.local.lookup(name)
        if here and self._may_be_stale(name, here):
            with suppress(GitError):
                return self._have(self._on_origin(name) or here)
        if here:
            return here
        if commit := name.lower() if COMMIT.fullmatch(name.lower()) else self._on_origin(name):
            return self._have(commit)
        return self._abbreviated(name) if _ABBREVIATED.fullmatch(name) else ""

    def _may_be_stale(self, name: str, commit: str) -> bool:
        """A self-hosted runner keeps its clone, and a shallow checkout renews only its own ref."""
        tracking = _OF_ORIGIN.fullmatch(name)
        return bool(tracking and self.local.boundary() and commit != self.local.lookup("HEAD"))

    def _have(self, commit: str) -> str:
        if not self.local.lookup(commit):  # Fetching it again would cut off its history.
            self.origin.fetch(1, commit)
        return self.local.lookup(commit)

    def _on_origin(self, name: str) -> str:
        """In the order in which git reads a name."""
        candidates = [name, f"refs/{name}", f"refs/tags/{name}", f"refs/heads/{name}"]
        if tracking := _OF_ORIGIN.fullmatch(name):
            branch = tracking[1] or "HEAD"
            candidates.append(branch if branch == "HEAD" else f"refs/heads/{branch}")
        refs = self.origin.refs(*candidates)
        return next((refs[each] for each in candidates if each in refs), "")

    def _abbreviated(self, name: str) -> str:
        """A server takes only whole ids, so HEAD's history is searched, and then all the rest."""
        if commit := self._deepen(lambda: self.local.lookup(name), self.local.resolve("HEAD")):
            return commit
        self.origin.fetch(
            EVERYTHING, *set(self.origin.refs("refs/heads/*", "refs/tags/*").values())
        )
        return self.local.lookup(name)

    def _fork_point(self, left: str, right: str) -> str:
        """While newer history is cut off, the best common ancestor may lie behind the cut."""
        found = self.local.lookup(f"{left}...{right}")
        newer = self.local.text("rev-list", left, right, f"^{found}").split() if found else ()
        return found if self.local.boundary().isdisjoint(newer) else ""

    def _deepen(self, look: Callable[[], str], *tips: str) -> str:
        """Fetch more and more of the history of `tips`, until `look` finds a commit."""
        for more in DEPTHS:
            if (found := look()) or not self.local.boundary():
                return found
            # A depth counts from the tips, and a smaller one than the clone has would shorten it.
            counts = (self.local.text("rev-list", "--count", "--first-parent", t) for t in tips)
            self.origin.fetch(max(map(int, counts)) + more, *tips)
        return look()
