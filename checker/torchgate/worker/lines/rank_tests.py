"""Finds the ranks that a program singles out, other than the first."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping

from torchgate.worker.lines.source import parsed

# The calls and attributes by which torch, torch_xla and the trainers give a rank.
_GIVING = frozenset(
    {"get_rank", "get_local_rank", "get_node_local_rank", "global_ordinal", "get_ordinal"}
    | {"process_index", "local_process_index", "global_rank", "local_rank"}
)
_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID")
_LAUNCHING = ("spawn", "launch", "start_processes")
_IS_LAST = ("is_last_process", "on_last_process")
LAST = -1


def singled_out(ran: Mapping[str, Collection[int]]) -> set[int]:
    """`ran` has the user's lines that have run, by file. A rank that is no constant is `LAST`."""
    nodes = [
        node
        for file, lines in ran.items()
        for node in _walk(parsed(file))
        if getattr(node, "lineno", 0) in lines
    ]
    names = _names_of_the_rank(nodes)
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
    return found


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for child in ast.iter_child_nodes(node):
        yield from () if isinstance(child, ast.Assert) else _walk(child)


def _names_of_the_rank(nodes: list[ast.AST]) -> set[str]:
    """Variables, attributes, parameters and functions that get it. Scopes are not told apart."""
    functions = {each.name: each for each in nodes if isinstance(each, ast.FunctionDef)}
    flows: list[tuple[ast.expr, str]] = []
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
    while new := {name for value, name in flows if name and _is_rank(value, names)} - names:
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
