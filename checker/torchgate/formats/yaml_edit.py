"""Sets one value in a YAML text, and leaves its comments and its layout alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import yaml


def with_value(text: str, keys: Sequence[str], value: object) -> str:
    """Raises ValueError if the edit would change anything else, as through an anchor."""
    edited = _edited(text, keys, value)
    expected = own = yaml.safe_load(text) or {}
    for key in keys[:-1]:
        own[key] = own = dict(own.get(key) or {})
    own[keys[-1]] = value
    try:
        if yaml.safe_load(edited) == expected:
            return edited
    except yaml.YAMLError:
        pass
    raise ValueError("its layout does not allow the edit")


def _edited(text: str, keys: Sequence[str], value: object) -> str:
    node, end = yaml.compose(text), "\r\n" if "\r\n" in text else "\n"
    if not isinstance(node, yaml.MappingNode) or not (
        node.flow_style or any(key.value == keys[0] for key, _ in node.value)
    ):
        whole = text + end * (text[-1:] not in ("", "\n"))
        return f"{whole}{keys[0]}:{end}  {_flow(keys[1:], value)[1:-1]}{end}"
    for depth, name in enumerate(keys):
        if (own := next((each for key, each in node.value if key.value == name), None)) is None:
            first, entry = node.value[0][0].start_mark, _flow(keys[depth:], value)[1:-1]
            gap = ", " if node.flow_style else end + " " * first.column
            return f"{text[: first.index]}{entry}{gap}{text[first.index :]}"
        if depth == len(keys) - 1 or not (isinstance(own, yaml.MappingNode) and own.value):
            is_block = isinstance(own, yaml.MappingNode) and not own.flow_style
            start: int = own.start_mark.index
            stop: int = (own.value[-1][1] if is_block else own).end_mark.index
            written = " " * (start == stop) + _flow(keys[depth + 1 :], value)
            return text[:start] + written + text[stop:]
        node = own
    raise AssertionError


def _flow(keys: Sequence[str], value: object) -> str:
    nested = reduce(lambda inner, key: {key: inner}, reversed(keys), value)
    return yaml.safe_dump(nested, default_flow_style=True, width=10_000).strip()
