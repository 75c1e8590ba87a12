"""Finds the ranks that a program singles out, other than the first."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from torchgate.worker.lines.source import parsed

# The calls and attributes by which torch, torch_xla and the trainers give a rank.
_GIVING = frozenset(
    {"get_rank", "get_local_rank", "get_node_local_rank", "global_ordinal", "get_ordinal"}
    | {"process_index", "local_process_index", "global_rank", "local_rank"}
)
_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID")
_LAUNCHING = ("spawn", "launch", "start_processes")
_IS_LAST = ("is_last_process", "on_last_process")
# Calls by which a rank waits, or keeps quiet.
_IDLE = re.compile(r"barrier|rendezvous|print|log|verbosity|Handler|warn|disable|open|sleep")
LAST = -1
_Flows = list[tuple[ast.expr, str]]


def singled_out(ran: Mapping[str, Collection[int]]) -> set[int]:
    """`ran` has the user's lines that have run, by file. A rank that is no constant is `LAST`."""
    nodes = [
        node
        for file, lines in ran.items()
        for node in _walk(parsed(file))
        if getattr(node, "lineno", 0) in lines
    ]
    flows, names = _flows(nodes)
    names = _closure(flows, names, _is_rank)
    derived = _closure(flows, set(), lambda node, own: _is_derived(node, names, own))
    found = set()
    for node in nodes:
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            if len(others := [e for e in sides if not _is_rank(e, names)]) < len(sides):
                found |= {rank for each in others for rank in _ranks_in(each)}
        elif (isinstance(node, ast.Subscript) and _is_rank(node.slice, names)) or (
            isinstance(node, ast.Attribute) and node.attr in _IS_LAST
        ):
            found.add(LAST)
        elif isinstance(node, ast.Call) and "seed" not in ast.unparse(node.func):
            given = (*node.args, *(e.value for e in node.keywords if "seed" not in (e.arg or "")))
            found |= {LAST for each in given if _is_derived(each, names, derived)}
        elif isinstance(node, ast.If | ast.IfExp) and _others_do_more(node, names):
            found.add(LAST)
    return found


def _is_derived(node: ast.expr, ranks: Collection[str], derived: Collection[str]) -> bool:
    """Whether it is a number that arithmetic makes from the rank, as `8 * (rank + 1)` is."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Pow() | ast.LShift(), right):
            return any(_is_rank(e, ranks) or _is_derived(e, ranks, derived) for e in (left, right))
        case ast.BinOp(left):
            return _is_derived(left, ranks, derived)
        case ast.Tuple(parts) | ast.Call(ast.Name("int" | "min" | "max" | "round"), parts):
            return any(_is_derived(each, ranks, derived) for each in parts)
    return isinstance(node, ast.Name | ast.Attribute) and _name(node) in derived


def _others_do_more(node: ast.If | ast.IfExp, ranks: Collection[str]) -> bool:
    """Whether a test for the first rank gives the others a number or work of their own."""
    match node.test:
        case ast.Compare(left, [test], [ast.Constant(0)]) if _is_rank(left, ranks):
            theirs = node.orelse if isinstance(test, ast.Eq) else node.body
        case _:
            return False
    if not isinstance(theirs, list):
        return isinstance(theirs, ast.Constant) and type(theirs.value) is int and theirs.value > 1
    inside = [each for statement in theirs for each in ast.walk(statement)]
    calls = (ast.unparse(each.func) for each in inside if isinstance(each, ast.Call))
    numbers = (each.value for each in inside if isinstance(each, ast.Assign))
    return any(not _IDLE.search(each) for each in calls) or any(
        isinstance(each, ast.Constant) and type(each.value) is int for each in numbers
    )


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from () if isinstance(child, ast.Assert) else _walk(child)


def _flows(nodes: list[ast.AST]) -> tuple[_Flows, set[str]]:
    """What is assigned or passed to each name, and the names that get the rank from outside."""
    functions = {each.name: each for each in nodes if isinstance(each, ast.FunctionDef)}
    flows: _Flows = []
    names = set(_GIVING)
    for node in nodes:
        if isinstance(node, ast.Assign):
            for target in node.targets:
                parts = (getattr(each, "elts", [each]) for each in (node.value, target))
                flows += ((value, _name(own)) for value, own in zip(*parts, strict=False))
        elif isinstance(node, ast.FunctionDef):
            results = (each.value for each in ast.walk(node) if isinstance(each, ast.Return))
            flows += ((each, node.name) for each in results if each)
        elif isinstance(node, ast.Call):
            flows += ((each.value, each.arg) for each in node.keywords if each.arg)
            if called := functions.get(_name(node.func)):
                own = [each.arg for each in called.args.args if each.arg != "self"]
                flows += zip(node.args, own, strict=False)
            elif _name(node.func) in _LAUNCHING and node.args and _name(node.args[0]) in functions:
                names |= {each.arg for each in functions[_name(node.args[0])].args.args[:1]}
    return flows, names


def _closure(flows: _Flows, names: set[str], has: Callable[[ast.expr, set[str]], bool]) -> set[str]:
    """Scopes are not told apart."""
    while new := {name for value, name in flows if name and has(value, names)} - names:
        names |= new
    return names


def _is_rank(node: ast.expr, names: Collection[str]) -> bool:
    match node:
        case ast.Call(ast.Name("int"), [value]) | ast.BinOp(value, ast.Mod() | ast.FloorDiv()):
            return _is_rank(value, names)
        case ast.BinOp(value, ast.Add() | ast.Sub(), ast.Constant(1)):
            return _is_rank(value, names)
        case ast.IfExp(_, first, second):
            return _is_rank(first, names) or _is_rank(second, names)
        case ast.Subscript(_, ast.Constant(key)) | ast.Call(_, [ast.Constant(key), *_]):
            return key in _VARIABLES or _name(node) in names
    return _name(node) in names


def _name(node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return _name(node.func)
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _ranks_in(node: ast.expr) -> list[int]:
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return [LAST]
    values = value if isinstance(value, list | tuple | set) else [value]
    return [each for each in values if type(each) is int and each > 0]
