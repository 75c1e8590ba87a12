"""The estimator, on programs that libtpu really compiled. See data/programs/README.md."""

import base64
import dataclasses
import json
import lzma
import re
from pathlib import Path

import pytest

from torchgate.virtual.cost import UnreadableProgram, estimate
from torchgate.virtual.cost.arithmetic import matrix_flops
from torchgate.virtual.cost.loops import trip_count
from torchgate.virtual.cost.program import read_program
from torchgate.virtual.cost.wire import Message

PROGRAMS = Path(__file__).parent / "data" / "programs"
MIB = 1 << 20
V5E_FLOPS, V5E_HBM, V6E_HBM = 197e12, 819e9, 1638e9


def program(name):
    return lzma.decompress((PROGRAMS / f"{name}.pb.xz").read_bytes())


def cost(name, generation="v5e"):
    return estimate(program(name), generation)


def ratio(after, before):
    return cost(after).seconds / cost(before).seconds


def named(amounts, word):
    return sum(amount for name, amount in amounts.items() if word in name)


def with_ruined_body(name):
    """Overwrite a kernel's bytecode after its header, keeping every length."""

    def ruin(match):
        body = base64.b64decode(match[2])
        return match[1] + base64.b64encode(body[:32].ljust(len(body), b"\x07"))

    return re.sub(rb'("body":\s*")([^"]*)', ruin, program(name))


def test_a_large_matmul_is_near_the_data_sheet():
    assert 1 <= cost("matmul").seconds / (2 * 8192**3 / V5E_FLOPS) <= 1.5


def test_a_large_add_is_near_the_data_sheet():
    assert 1 <= cost("add", "v6e").seconds / (3 * 128 * MIB / V6E_HBM) <= 1.5


def test_full_precision_costs_several_passes():
    assert ratio("highest_precision", "default_precision") > 2


def test_64_bit_integers_cost_more_than_their_bytes():
    assert ratio("int64", "int32") > 4


def test_a_barrier_costs_one_more_write_and_read():
    assert ratio("barrier", "fused") == pytest.approx(5 / 3, rel=0.02)


def test_a_matmul_without_cycles_is_costed_by_its_flops_and_called_a_guess():
    found = estimate(program("matmul").replace(b"estimated_cycles", b"estimated_cyclez"), "v5e")
    assert found.seconds == pytest.approx(2 * 8192**3 / V5E_FLOPS, rel=0.01)
    assert (found.unestimated, found.unestimated_kinds) == (1, ("convolution",))


def test_the_padding_that_spells_a_batch_axis_is_no_work():
    entry = read_program(program("plain_attention")).entry
    flops = sum(matrix_flops(part) for outer in entry.instructions for part in outer.inside())
    assert flops == 2 * 2 * 16 * 4096 * 4096 * 128


@pytest.mark.parametrize(("name", "flops"), [("loop", 2 * 2048**3), ("scan", 2 * 2048 * 1024**2)])
def test_a_loop_costs_its_body_twelve_times(name, flops):
    instructions = read_program(program(name)).entry.instructions
    assert [trip_count(loop) for loop in instructions if loop.opcode == "while"] == [12]
    found = cost(name)
    assert 1 <= found.seconds / (12 * flops / V5E_FLOPS) <= 3
    assert found.unestimated == 0


@pytest.mark.parametrize(("name", "kind"), [("open_loop", "while"), ("branch", "conditional")])
def test_control_that_depends_on_data_costs_one_matmul_and_is_a_guess(name, kind):
    found = cost(name)
    assert 1 <= found.seconds / (2 * 2048**3 / V5E_FLOPS) <= 2
    assert found.unestimated > 0.5
    assert found.unestimated_kinds == (kind,)


@pytest.mark.parametrize("name", ["gather", "sort"])
def test_what_the_compiler_does_not_time_has_a_cost_and_is_named(name):
    found = cost(name)
    assert found.unestimated * found.seconds > 10e-6
    assert found.unestimated_kinds == (name,)


def test_a_pallas_kernel_without_a_cost_estimate_is_costed_from_its_body():
    assert b"cost_estimate" not in program("pallas_matmul")
    found = cost("pallas_matmul")
    assert 1 <= found.seconds / (2 * 4096**3 / V5E_FLOPS) <= 1.5
    assert found.unestimated == 0


def test_a_causal_kernel_does_not_pay_for_the_blocks_that_it_skips():
    # 36 of the 64 blocks run, and each also builds a mask.
    assert 36 / 64 < ratio("flash_causal", "flash") < 0.8


@pytest.mark.parametrize(
    ("name", "flops"),
    [
        ("compiler_attention", 4 * 16 * 4096**2 * 128),
        ("torchtpu_attention", 2 * 16 * 2048**2 * 128),
    ],
)
def test_a_kernel_that_is_stored_as_text_is_read(name, flops):
    found = cost(name)
    assert 1 <= found.seconds / (flops / V5E_FLOPS) <= 3
    assert found.unestimated == 0


def test_fused_attention_is_cheaper_than_plain_but_not_absurdly():
    assert 2 < ratio("plain_attention", "compiler_attention") < 10


def test_an_unreadable_kernel_costs_its_bytes_and_is_a_guess():
    found = estimate(with_ruined_body("pallas_matmul"), "v5e")
    assert found.seconds >= 2 * 32 * MIB / V5E_HBM
    assert found.unestimated_kinds == ("tpu_custom_call",)


def test_an_unreadable_kernel_costs_what_its_author_states():
    found = estimate(with_ruined_body("flash"), "v5e")
    assert found.seconds >= 4 * 8 * 4096**2 * 128 / V5E_FLOPS
    assert found.unestimated > 0.5


@pytest.mark.parametrize(
    ("name", "generation"), [("collectives", "v5e"), ("collectives_tpu7x", "tpu7x")]
)
def test_collectives_count_once_for_each_trip(name, generation):
    found = cost(name, generation)
    whole = {"all-reduce": 2, "all-to-all": 2, "all-gather": 8, "reduce-scatter": 8}
    for kind, mebibytes in whole.items():
        assert (found.collectives[kind], found.collective_bytes[kind]) == (5, 5 * mebibytes * MIB)
    assert found.collective_bytes["collective-permute"] == pytest.approx(10 * MIB, rel=0.1)
    assert named(found.collectives_by_op, "/gather/") == 5
    assert named(found.collective_bytes_by_op, "/sum/") == 10 * MIB


def test_a_blocking_all_gather_waits_for_the_links():
    # Each of 2 × 2 chips receives three quarters of the array, over two links of 50 GB/s.
    limit = 5 * 6 * MIB / 100e9
    assert 1 <= named(cost("collectives").seconds_by_op, "/gather/") / limit <= 1.1


def test_an_asynchronous_fusion_counts_its_collective_once():
    assert b"AsyncCollectiveStart" in program("fsdp")
    found = cost("fsdp", "v6e")
    assert found.collectives == {"all-gather": 3}
    assert found.collective_bytes == {"all-gather": 3 * 8 * MIB}


def test_a_collective_on_a_sparse_core_is_counted():
    found = cost("fsdp_tpu7x", "tpu7x")
    assert found.collectives == {"all-gather": 3}
    assert found.collective_bytes == {"all-gather": 3 * 8 * MIB}
    assert [buffer.shape for buffer in found.peak_buffers].count("bf16[2048,2048]") >= 4


def test_a_collective_that_runs_beside_a_matmul_is_hidden():
    blocking = program("fsdp").replace(b"AsyncCollectiveStart", b"AsyncCollectiveStarz")
    hidden = cost("fsdp", "v6e").seconds
    assert estimate(blocking, "v6e").seconds - hidden > 6 * MIB / 200e9


def test_a_fusion_is_charged_to_its_matmul_and_a_buffer_to_its_maker():
    found = cost("temporary")
    assert "/wide/" in next(iter(found.seconds_by_op))
    assert named(found.seconds_by_op, "/narrow/") > 0
    largest = found.peak_buffers[0]
    assert (largest.shape, largest.argument) == ("bf16[8192,32001]", False)
    assert "/wide/" in largest.op_name
    assert 8192 * 32001 * 2 < largest.bytes <= 8192 * 32128 * 2
    arguments = {buffer.shape for buffer in found.peak_buffers if buffer.argument}
    assert arguments == {"bf16[8192,512]", "bf16[512,32001]"}


@pytest.mark.parametrize(("name", "arrays"), [("fused", 3), ("barrier", 3), ("donated", 1)])
def test_the_peak_counts_a_reused_buffer_once(name, arrays):
    assert cost(name).peak_bytes == pytest.approx(arrays * 128 * MIB, abs=4096)


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("*.xz")), ids=lambda path: path.name)
def test_the_parts_add_up_and_survive_json(path):
    found = estimate(lzma.decompress(path.read_bytes()), "v5e")
    assert sum(found.seconds_by_op.values()) == pytest.approx(found.seconds)
    assert sum(found.collectives_by_op.values()) == sum(found.collectives.values())
    assert sum(found.collective_bytes_by_op.values()) == sum(found.collective_bytes.values())
    sizes = [buffer.bytes for buffer in found.peak_buffers]
    assert sizes == sorted(sizes, reverse=True)
    assert json.loads(json.dumps(dataclasses.asdict(found)))["seconds"] == found.seconds > 0


def test_numbers_are_read_packed_or_not_and_with_their_sign():
    message = Message(b"\x08\x96\x01" + b"\x0a\x03\x01\xac\x02" + b"\x10" + b"\xff" * 9 + b"\x01")
    assert message.numbers(1) == [150, 1, 300]
    assert (message.number(2), message.number(3)) == (-1, 0)


@pytest.mark.parametrize("data", [b"", b"HloModule main", b"\x08\x01", b"\x0a\x05ab"])
def test_other_bytes_are_refused(data):
    with pytest.raises(UnreadableProgram):
        estimate(data, "v5e")


def test_a_truncated_program_is_refused():
    with pytest.raises(UnreadableProgram, match="middle of a field"):
        estimate(program("matmul")[:500], "v5e")


def test_an_unknown_generation_lists_the_known_ones():
    with pytest.raises(ValueError, match="v4, v5e, v5p, v6e, tpu7x"):
        estimate(program("matmul"), "v9")
