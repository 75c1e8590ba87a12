"""Recognises a rise that comes from a constant tensor which is now made on every step."""

from __future__ import annotations

from torchgate.judge.locate import Locator
from torchgate.rules.figure import Figure

ADVICE = (
    "This tensor is the same on every step, and could be made once. Build it in the set-up, "
    "register it as a buffer, or cache it."
)
_CONSTANT_OPS = Figure("constant_ops", "ops on constants", scope="step")
_OPS = Figure("ops", "ops", scope="step")


def explain_rise(figure: Figure, locator: Locator) -> bool:
    """Whether half of the rise is on lines whose new ops mostly compute constants."""
    added = {each.site.at: each.excess for each in locator.lines_with_share(_OPS)}
    constant = {
        each.site.at
        for each in locator.lines_with_share(_CONSTANT_OPS)
        if each.excess > 0 and each.excess >= added.get(each.site.at, 0) / 2
    }
    own = [each for each in locator.suspects(figure) if not each.site.depth]
    theirs = sum(each.excess for each in own if each.site.at in constant)
    return theirs > 0 and theirs >= sum(each.excess for each in own) / 2
