"""Reading machine code: real kernels, and short listings for the rules' corners."""

import sys

import pytest

from convkern.jit.compiler import Cubin, compile_cubin
from convkern.jit.sass import bank_conflicts, disassemble, instruction_mix, main_loop, parse

NESTED_LOOPS = """
extern "C" __global__ void nested(float* x, volatile int* flag, int outer, int inner) {
    float sum = x[threadIdx.x], factor = x[0];
    _Pragma("unroll 1") for (int i = 0; i < outer; ++i) {
        _Pragma("unroll 1") for (int j = 0; j < inner; ++j) {
            while (*flag != j) {}
            _Pragma("unroll") for (int k = 0; k < 16; ++k) sum = fmaf(sum, factor, 1.0f);
        }
        sum = fmaf(sum, sum, factor);
    }
    x[threadIdx.x] = sum;
}
"""
FFMA = "FFMA R0, R1, R2, R0"


def listing(*lines):
    """Instructions and labels, laid out as nvdisasm prints them."""
    addresses = iter(range(0, 16 * len(lines), 16))
    laid_out = [x if x.endswith(":") else f"  /*{next(addresses):04x}*/  {x} ;" for x in lines]
    return parse("\n".join(laid_out))


def opcodes(instructions):
    return [instruction.opcode for instruction in instructions]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90a", "sm_120"])
def test_finds_the_main_loop_of_a_real_kernel(architecture):
    instructions = disassemble(compile_cubin(NESTED_LOOPS, architecture))
    assert [i.address for i in instructions] == list(range(0, 16 * len(instructions), 16))
    assert not any("FTZ" in i.modifiers for i in instructions), "denormals must be kept"
    loop = main_loop(instructions)
    assert instruction_mix(loop)["FFMA"] == 16 < instruction_mix(instructions)["FFMA"]
    assert loop[-1].target == loop[0].address


def test_an_instruction_is_taken_apart():
    _, load, leave = listing("NOP", "@!P0 LDS.U.128 R4, [R2+0x10]", "EXIT")
    assert (load.address, load.predicate, load.opcode) == (16, "!P0", "LDS")
    assert (load.modifiers, load.operands) == (("U", "128"), ("R4", "[R2+0x10]"))
    assert load.text == "@!P0 LDS.U.128 R4, [R2+0x10]"
    assert (leave.predicate, leave.modifiers, leave.operands) == (None, (), ())


def test_no_loop_with_arithmetic_means_no_main_loop():
    assert main_loop(listing(FFMA, "EXIT", ".end:", "BRA `(.end)")) == []


def test_tensor_cores_outweigh_an_epilogue():
    product = [".a:", ".alias:", "HMMA.16816.F32 R4, R8, R12, R4", "@P0 BRA `(.a)"]
    epilogue = [".b:", FFMA, FFMA, FFMA, "@P1 BRA `(.b)"]
    assert opcodes(main_loop(listing(*product, *epilogue))) == ["HMMA", "BRA"]


def test_half2_is_arithmetic_but_a_constant_that_it_loads_is_not():
    halves = [".a:", "HFMA2 R0, R1, R2, R0", "@P0 BRA `(.a)"]
    others = [".b:", FFMA, *["HFMA2.MMA R4, -RZ, RZ, 0, 1"] * 3, "@P1 BRA `(.b)"]
    assert opcodes(main_loop(listing(*halves, *others))) == ["HFMA2", "BRA"]


def test_the_way_back_from_a_slow_path_is_no_loop():
    loop = [".top:", "@!P0 BRA `(.retry)", ".ready:", FFMA, "@P1 BRA `(.top)"]
    retry = [".retry:", "@!P0 BRA `(.retry)", "BRA `(.ready)"]
    assert opcodes(main_loop(listing(*loop, FFMA, "EXIT", *retry))) == ["BRA", "FFMA", "BRA"]


@pytest.mark.parametrize(
    ("lines", "conflicts"),
    [
        (["FFMA R0, R1, R2, RZ"], 0),
        (["FFMA R0, -R1, |R3|, RZ"], 1),
        (["FFMA R0, R2, R4, R6"], 1),
        (["FFMA R0, R2, R2, R1"], 0),
        (["FFMA R0, R2, UR4, R1", "FFMA R0, R2, c[0x0][0x210], R1"], 0),
        (["FMUL R0, R2, R4"], 0),
        (["FFMA R0, R2.reuse, R1, RZ", "FFMA R0, R2, R1, R4"], 0),
        (["FFMA R0, R2.reuse, R1, RZ", "FFMA R0, R1, R2, R4"], 1),
        (["FFMA R0, R2.reuse, R1, RZ", "FFMA R0, R2, R1, R4", "FFMA R0, R2, R1, R4"], 1),
        (["FFMA R0, R2.reuse, R1, RZ", "LDS R8, [R9]", "FFMA R0, R2, R1, R4"], 0),
        (["FFMA R0, R2.reuse, R1, RZ", "IADD3 R8, P0, R6, 0x1, RZ", "FFMA R0, R2, R1, R4"], 1),
        (["FFMA R0, R2.reuse, R1, RZ", "IADD3 R8, P0, R9, 0x1, RZ", "FFMA R0, R2, R1, R4"], 0),
        (["ISETP.GE.AND P0, PT, R2.reuse, R5, PT", "FFMA R0, R2, R1, R4"], 0),
    ],
)
def test_bank_conflicts(lines, conflicts):
    assert len(bank_conflicts(listing(*lines))) == conflicts


def test_what_is_no_cubin_is_an_error():
    with pytest.raises(OSError, match="nvdisasm could not read"):
        disassemble(Cubin(b"not a cubin", ""))


def test_a_missing_nvdisasm_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="nvidia-cuda-nvdisasm"):
        disassemble(Cubin(b"", ""))
