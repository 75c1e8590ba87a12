"""What the native library and Python must agree on. The launcher makes a header of it."""

from __future__ import annotations

from enum import IntEnum, IntFlag, auto

# A storage keeps its values if it has at most so many elements.
MAX_FLOATS = 1 << 16
MAX_WHOLE_NUMBERS = 1 << 20
# The variable that names the folder of the built libraries, and the one that describes the chip.
FOLDER_VARIABLE = "TORCHGATE_GPU_LIBRARIES"
CHIP_VARIABLE = "TORCHGATE_GPU"
# The one that names the folder in which Inductor's graphs are kept between runs.
GRAPHS_VARIABLE = "TORCHGATE_GPU_GRAPHS"
DRIVER = "libcuda.so.1"
HOOKS = "libtorchgate_ops.so"
UNMODELLED_WORDS = "the virtual GPU does not model "
# A storage's age is not told apart beyond so many ops.
MAX_AGE = 8
# The tensors of so many ops before this one may still be in the cache.
RECENT_OPS = 4
# A Triton kernel's machine code is this, a letter for each parameter, a new line and its IR. A
# whole number has its size as a digit. A pointer has `w` if it is written through, `v` if what
# it holds may give a loop's length, and else `r`. Any other parameter has `-`.
TRITON_MARK = "TTIR "
# The place of a thread's ops while it waits for a DataLoader's workers. Place 0 has no stack.
WAITING_FOR_BATCH = 1


class Row(IntEnum):
    """The first number of a row of the trace. The second is a place.

    A call of CUDA is its kind, graph, stream, size, detail, the address of its name, and a count.
    """

    # Then its call, whether it is a backward op, in another thread and with gradients on, its
    # recipe, its graph and its number of inputs. Then for each input the address of its origin's
    # name, its origin's place and its age. Then its calls of CUDA.
    OP_ROW = auto()
    # Then the calls of CUDA.
    DIRECT_ROW = auto()
    # Then the change in bytes, and whether those are reserved.
    MEMORY_ROW = auto()


class Kind(IntEnum):
    """A record's size is in bytes."""

    # Its size and its detail are its threads and its blocks, where those are known. A Triton
    # kernel has the bytes that it reads and no recent kernel used, and minus its launch's number.
    KERNEL = auto()
    # Its detail is the size of the group and, in its upper half, how many of it share our links.
    COLLECTIVE = auto()
    # Their detail is whether the host's memory is pinned.
    UPLOAD = auto()
    DOWNLOAD = auto()
    COPY = auto()
    FILL = auto()
    # A wait's detail says how many events ago its event was recorded, from 1. A sync is the host's.
    SYNC = auto()
    EVENT = auto()
    WAIT = auto()
    # cuDNN times one of its plans.
    SEARCH = auto()
    # Their detail is the graph.
    CAPTURE = auto()
    REPLAY = auto()
    # Around an op that a custom op calls. Its detail is -1 before, and that op's call after.
    INNER = auto()
    # torch's allocator asks the driver, or gives back to it.
    RESERVE = auto()
    RELEASE = auto()
    # A storage asks torch's allocator. Their detail is the address.
    ALLOCATE = auto()
    FREE = auto()
    # Those from here on are not in the trace. This error reached the program.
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


class Code(IntFlag):
    """What a Python function is to the count of calls."""

    USERS_CODE = auto()
    # A call of it does not count. Nor do the calls under it, unless they go through PASSING_CODE.
    OBSERVERS_CODE = auto()
    PASSING_CODE = auto()
    # Nothing that it calls counts, unless that is the user's.
    VARYING_CODE = auto()
    REGISTERING_CODE = auto()


def header() -> str:
    groups = {"kind": Kind, "contents": Contents, "caller": Caller, "row": Row, "code": Code}
    lines = [
        f"enum {name} {{ {', '.join(f'{each.name} = {each.value}' for each in group)} }};"
        for name, group in groups.items()
    ]
    limits = "MAX_FLOATS", "MAX_WHOLE_NUMBERS", "MAX_AGE", "RECENT_OPS", "WAITING_FOR_BATCH"
    constants = (f"enum {{ {name} = {globals()[name]} }};" for name in limits)
    texts = (f'#define {name} "{globals()[name]}"' for name in ("UNMODELLED_WORDS", "TRITON_MARK"))
    return "\n".join([*lines, *constants, *texts, ""])
