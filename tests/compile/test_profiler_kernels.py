"""`convkern sass`, and the kernels that measure a GPU's peaks."""

import re

import pytest

from convkern.arch.target import TARGETS
from convkern.cli import main
from convkern.jit.cache import cubins
from convkern.jit.render import render
from convkern.jit.sass import disassemble, instruction_mix, main_loop
from convkern.profiler import peaks
from convkern.tuning import sharing


@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: target.architecture)
def test_a_peak_is_measured_by_a_loop_of_little_else(target):
    launches = [peaks.multiplying(pipe, target) for pipe in peaks.pipes(target)]
    sources = [render(launch).source for launch in (*launches, peaks.copying(1 << 28))]
    *loops, _ = cubins(sources, target.architecture)
    for launch, cubin in zip(launches, loops, strict=True):
        assert cubin.spill_bytes == 0
        assert "serialized" not in cubin.log
        mix = instruction_mix(main_loop(disassemble(cubin)))
        each = {"FFMA": 1, "DFMA": 1, "HMMA": 4, "HGMMA": 128}
        each["DMMA"] = 4 if target.capability == 90 else 2  # The others have only 8 rows.
        assert (
            sum(mix[opcode] * sums for opcode, sums in each.items())
            == 16 * launch.constants["sums"]
        )


def test_sass_sums_up_simt_gemm(capsys):
    assert main(["sass", "--layer", "overfeat1", "--precision", "ieee", "--listing"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"Registers +\d+ a thread, 0 bytes spilled", text)
    assert re.search(r"Occupancy +19%", text)
    (count,) = re.findall(r"\d+ of (\d+) FFMA read two registers from one bank", text)
    assert len(re.findall(r"^    FFMA R", text, re.MULTILINE)) == int(count) >= 1024


@pytest.mark.parametrize(("architecture", "opcode"), [("sm_90", "HGMMA"), ("sm_86", "HMMA")])
def test_sass_compiles_for_the_gpu_that_is_named(capsys, architecture, opcode):
    flags = "--layer s3_3x3 --dtype bfloat16 --layout NHWC --direction grad-weight --listing"
    assert main(["sass", *flags.split(), "--arch", architecture]) == 0
    assert f" {opcode}." in capsys.readouterr().out


def test_sass_prints_dynamic_sizes_as_numbers(capsys, monkeypatch):
    monkeypatch.setattr(sharing, "dynamic_twin", lambda p, *_: next(p.size_classes()).dynamic)
    assert main(["sass", "--layer", "s3_3x3"]) == 0
    assert re.search(r"gather_gemm: 132 blocks of \d+ threads", capsys.readouterr().out)
