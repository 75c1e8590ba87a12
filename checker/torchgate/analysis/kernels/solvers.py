"""Factorisations of cuSOLVER and cuBLAS, and cuSPARSE's products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from torchgate.analysis.kernels.launched import Family, Launched, precision_of
from torchgate.estimate.gpu.hardware import MEMORY_LATENCY
from torchgate.estimate.gpu.kernels import (
    Counted,
    Kernel,
)

# For a matrix with sides m ≥ n: its FLOPs over m·n², after Golub and Van Loan, and how often the
# kernel waits for memory in each of its n columns, which it must take in turn.
_SOLVERS = {
    r"linalg_cholesky_ex|cholesky": (1 / 3, 2),
    r"linalg_(lu_factor_ex|lu|ldl_factor_ex)|_linalg_(slog)?det": (2 / 3, 4),
    r"_linalg_solve_ex": (2 / 3, 6),
    r"linalg_inv_ex|cholesky_inverse": (2, 6),
    r"geqrf|linalg_householder_product|ormqr": (2, 6),
    r"linalg_(qr|lstsq)": (4, 12),
    r"_linalg_eigh": (9, 30),
    r"linalg_eig|_linalg_eigvals": (25, 100),
    # Jacobi's method takes about ten sweeps.
    r"_linalg_svd": (60, 100),
    r"linalg_(solve_triangular|lu_solve|ldl_solve)|triangular_solve|_?cholesky_solve\w*": (0, 1),
}
# The share of the rate without tensor cores that a large factorisation reaches.
_EFFICIENCY = 0.3


def _solver(cubes: float, waits: int) -> Any:
    def kernels(op: Launched) -> Iterator[Kernel]:
        """A batch is one kernel, unless torch has called the library for each matrix."""
        call = op.call
        matrix = call.argument("A", "LU", "LD") or call.inputs[0]
        (short, long), batch = sorted(matrix.shape[-2:]), math.prod(matrix.shape[:-2])
        sides = call.argument("B", "b") or (None if cubes else call.inputs[0])
        flops = batch * cubes * long * short**2 + (2 * short * sides.elements if sides else 0)
        flops *= (4 if matrix.is_complex else 1) / _EFFICIENCY
        in_turn = batch if op.launches - sum(e.times for e in op.grids) >= batch else 1
        yield Counted(
            f"solver_{call.short_name.strip('_').removeprefix('linalg_').removesuffix('_ex')}",
            op.traffic,
            (("float64" if precision_of(matrix) == "float64" else "float32", flops),),
            seconds=in_turn * short * waits * MEMORY_LATENCY,
            launches=op.launches,
        )

    return kernels


def _sparse(op: Launched) -> Iterator[Kernel]:
    """Each stored element reads a row of the dense operand, mostly from the cache."""
    if "cusparse" in op.libraries and (flops := op.call.flops):
        cached = flops / 2 * op.call.outputs[0].itemsize
        yield Counted("sparse_matmul", op.traffic, (), flops, cached=cached, launches=op.launches)


FAMILY: Family = {
    **{f"aten::({ops})": _solver(*cost) for ops, cost in _SOLVERS.items()},
    r"aten::.*(mm|mv)_?": _sparse,
}
