"""About how many of a GPU's instructions each operation of Triton's takes for one element."""

from __future__ import annotations

import re

from torchgate.estimate.gpu.triton.ir import Operation

# These only say how data lies in registers, or make a constant.
FREE = {
    *("constant", "splat", "broadcast", "expand_dims", "reshape", "trans", "join", "split", "cat"),
    *("bitcast", "extsi", "extui", "trunci", "index_cast", "int_to_ptr", "ptr_to_int", "poison"),
    *("make_range", "get_program_id", "get_num_programs", "make_tensor_descriptor"),
    *("assert", "assume", "print", "barrier"),
}
# Ordinary instructions, and those of the unit for special functions. Half of all sums and products
# fuse with another.
_BY_NAME = {
    **dict.fromkeys(("addf", "subf", "mulf", "extf", "truncf"), (0.7, 0)),
    **dict.fromkeys(("exp2", "sqrt", "rsqrt", "sitofp", "uitofp", "fptosi", "fptoui"), (1, 1)),
    "exp": (2, 1),
    "divf": (3, 1),
    **dict.fromkeys(("precise_sqrt", "precise_divf"), (9, 1)),
    **dict.fromkeys(("divsi", "divui", "remsi", "remui", "gather", "histogram"), (8, 0)),
    **dict.fromkeys(("log", "log2", "sin", "cos", "erf", "remf"), (22, 0)),
}
# The functions of CUDA's libdevice. The first match counts.
_BY_SYMBOL = {
    "isnan|isinf|finite|signbit|abs|floor|ceil|trunc|rint|nearby|fma|fmin|fmax|copysign": (1, 0),
    "fast_|rsqrt|exp2": (2, 1),
    "expf?$|sqrt|div|rcp": (8, 1),
    "pow|gamma|erfinv": (50, 2),
    "": (20, 1),
}
# Neighbouring elements share most of the arithmetic on their addresses and masks.
SHARED = 0.15


def of(operation: Operation) -> tuple[float, float]:
    if operation.name == "extern_elementwise":
        symbol = re.findall(r'symbol = "(\w*)"', operation.text)[0]
        return next(cost for names, cost in _BY_SYMBOL.items() if re.search(names, symbol))
    if operation.name == "elementwise_inline_asm":
        return operation.text.count(";") / operation.number("packed_element"), 0
    return _BY_NAME.get(operation.name, (1, 0))
