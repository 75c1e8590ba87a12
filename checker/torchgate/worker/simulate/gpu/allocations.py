"""The allocations that are alive on the virtual GPU, by the lines that made them."""

from __future__ import annotations

from collections import defaultdict

from torchgate.trace.stacks import Stack
from torchgate.virtual.cuda.records import Kind, Record

_ALLOCATE, _FREE, _RESERVE, _RELEASE = map(
    int, (Kind.ALLOCATE, Kind.FREE, Kind.RESERVE, Kind.RELEASE)
)


class Allocations:
    def __init__(self) -> None:
        self.owners: dict[int, Stack] = {}
        # For each op and size, the line that it last had.
        self.usual: dict[tuple[int, int], Stack] = {}
        self.by_stack: dict[Stack, int] = defaultdict(int)
        self.live = self.reserved = 0
        self.start_peak()

    def start_peak(self) -> None:
        self.peak, self.most_reserved = self.live, self.reserved
        # None until the peak has ended.
        self.copied: dict[Stack, int] | None = None

    @property
    def at_peak(self) -> dict[Stack, int]:
        return dict(self.by_stack) if self.copied is None else self.copied

    def add(self, stack: Stack, records: list[Record], is_exact: bool) -> None:
        """With `is_exact`, every allocation was made at `stack`."""
        live, owners, by_stack = self.live, self.owners, self.by_stack
        for kind, _, _, size, detail, is_located, op in records:
            if kind == _FREE:
                if self.copied is None:
                    self.copied = dict(by_stack)
                by_stack[owners.pop(detail, ())] -= size
                live -= size
            elif kind == _ALLOCATE:
                if is_located or is_exact:
                    self.usual[op, size] = stack
                owners[detail] = owner = self.usual.get((op, size), stack)
                by_stack[owner] += size
                if (live := live + size) > self.peak:
                    self.peak, self.copied = live, None
            elif kind in (_RESERVE, _RELEASE):
                self.reserved, self.most_reserved = detail, max(self.most_reserved, detail)
        self.live = live
