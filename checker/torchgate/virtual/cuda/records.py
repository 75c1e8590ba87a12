"""What the native library and Python must agree on. The launcher makes a header of it."""

from __future__ import annotations

import struct
from enum import IntEnum, auto

# A storage keeps its values if it has at most so many elements.
MAX_FLOATS = 1 << 16
MAX_WHOLE_NUMBERS = 1 << 20
# The variable that names the folder of the built libraries, and the one that describes the chip.
FOLDER_VARIABLE = "TORCHGATE_GPU_LIBRARIES"
CHIP_VARIABLE = "TORCHGATE_GPU"
DRIVER = "libcuda.so.1"
HOOKS = "libtorchgate_ops.so"
# Kind, the graph that captured it or 0, stream, size, detail, and the names of its call and its op.
RECORD = struct.Struct("IIQQQQQ")
Record = tuple[int, int, int, int, int, int, int]


class Kind(IntEnum):
    """A record's size is in bytes."""

    # Its size is its number of threads instead, where that is known.
    KERNEL = auto()
    # Its detail is the size of the group.
    COLLECTIVE = auto()
    # Their detail is whether the host's memory is pinned.
    UPLOAD = auto()
    DOWNLOAD = auto()
    COPY = auto()
    FILL = auto()
    # The host waits. Their detail is the event, if there is one.
    SYNC = auto()
    EVENT = auto()
    WAIT = auto()
    # cuDNN times one of its plans.
    SEARCH = auto()
    # Their detail is the graph.
    CAPTURE = auto()
    REPLAY = auto()
    # torch's allocator asks the driver. Their detail is what it then holds in all.
    RESERVE = auto()
    RELEASE = auto()
    # A storage asks torch's allocator. Their detail is the address. An allocation has a call if
    # the log is read at once, so that it gets its own line.
    ALLOCATE = auto()
    FREE = auto()
    # The error reached the program.
    OUT_OF_MEMORY = auto()
    # This machine gave no address space.
    NO_ADDRESSES = auto()
    UNMODELLED = auto()


class Contents(IntEnum):
    """What a storage on the device holds. From `MADE_UP` on, its bytes can be read."""

    # Nothing is known to have written it.
    UNSET = 0
    UNKNOWN = auto()
    # It is large, and Python keeps a sample of its values.
    SAMPLED = auto()
    MADE_UP = auto()
    REAL = auto()


class Caller(IntEnum):
    """What called an op."""

    PROGRAM = auto()
    OP = auto()
    # One that has launched kernels of its own, and so gets its values when it returns.
    OP_WITH_KERNELS = auto()


def header() -> str:
    groups = {"kind": Kind, "contents": Contents, "caller": Caller}
    lines = [
        f"enum {name} {{ {', '.join(f'{each.name} = {each.value}' for each in group)} }};"
        for name, group in groups.items()
    ]
    limits = f"enum {{ MAX_FLOATS = {MAX_FLOATS}, MAX_WHOLE_NUMBERS = {MAX_WHOLE_NUMBERS} }};"
    return "\n".join([*lines, limits, ""])
