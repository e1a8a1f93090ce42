"""`plan.export` and `convkern export` with no GPU: what they write, and what they refuse."""

import weakref
from pathlib import Path

import numpy as np
import pytest

import convkern as ck
from convkern.cli import main
from convkern.export import files
from convkern.jit.cache import cubins
from convkern.ops import routines
from tests.export.building import build

A = np.ones((8, 8), np.float32)
LAYER = "--n 2 --c 4 --k 4 --w 16 --s 3 --groups 4"


def contents(folder):
    return {path.name: path.is_dir() or path.read_text() for path in folder.iterdir()}


def export(folder, *flags):
    return main(["export", *map(str, flags), "--folder", str(folder)])


def test_the_object_file_holds_the_machine_code(tmp_path):
    pytest.importorskip("cuda.bindings")
    plan = ck.plan(ck.conv2d_grad_bias, np.ones((2, 3, 4, 4), np.float32))
    header, source = plan.export(str(tmp_path / "new" / "folder"), "bias")
    assert (header.name, source.name) == ("bias.h", "bias.c")
    assert "H100 (sm_90a)" in header.read_text()
    build("-O2", "-c", source, "-o", tmp_path / "bias.o")
    routine = routines.chosen(plan._described(), routines.usual_target(), plan._options)
    for cubin in cubins([each.source for each in routine.plan.kernels], "sm_90a"):
        assert cubin.image in (tmp_path / "bias.o").read_bytes()


def test_an_epilogue_on_the_host_is_traced_with_none_of_its_arrays(fake, tmp_path):
    scale, out = np.ones(16, np.float32)[::-2], np.empty((8, 8), np.float16)
    plan = ck.plan(
        ck.matmul,
        A,
        A,
        epilogue=lambda y, scale, shift: (y * scale[:, None] + shift).astype(np.float16),
        operands=(scale, 0.25),
        out=out,
    )
    alive = weakref.ref(scale), weakref.ref(out)
    del scale, out
    assert not any(each() is not None for each in alive)
    header = plan.export(tmp_path, "fused")[0].read_text()
    assert "float32, shape [8, 1], strides [-2, 0]" in header
    assert "writes  float16" in header and "float scalar0; /* 0.25f */" in header


def test_what_no_kernel_reads_is_no_argument(fake, tmp_path):
    header, _ = ck.plan(ck.sgemm, A, A, A, alpha=2.0, beta=0.0).export(tmp_path, "scaled")
    assert "alpha" in header.read_text()
    assert "beta" not in header.read_text() and "CUdeviceptr c," not in header.read_text()


@pytest.mark.parametrize("file", ["it.h", "it.c"])
def test_a_file_is_overwritten_only_when_asked(file, fake, tmp_path):
    plan = ck.plan(ck.sgemm, A, A)
    (tmp_path / file).write_text("mine")
    with pytest.raises(FileExistsError, match=f"{file} exists"):
        plan.export(tmp_path, "it")
    assert contents(tmp_path) == {file: "mine"}
    plan.export(tmp_path, "it", overwrite=True)
    assert sorted(contents(tmp_path)) == ["it.c", "it.h"]
    assert all("it_launch" in text for text in contents(tmp_path).values())


def test_a_file_that_appears_while_the_kernels_compile_is_kept(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "check", lambda *_: (tmp_path / "it.c").write_text("mine"))
    with pytest.raises(FileExistsError):
        ck.plan(ck.sgemm, A, A).export(tmp_path, "it")
    assert contents(tmp_path) == {"it.c": "mine"}


@pytest.mark.parametrize("old", [{}, {"it.h": "my header", "it.c": "my source"}])
def test_a_failure_at_the_last_file_leaves_all_as_they_were(old, fake, tmp_path, monkeypatch):
    def replace(path, target, really=Path.replace):
        if path.name == "it.c" and target == tmp_path / "it.c":
            raise OSError("no space left")
        return really(path, target)

    for name, text in old.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match="no space left"):
        ck.plan(ck.sgemm, A, A).export(tmp_path, "it", overwrite=bool(old))
    assert contents(tmp_path) == old


def test_an_array_that_no_kernel_could_read_is_refused(fake, tmp_path):
    a = np.zeros(A.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(A.shape)
    with pytest.raises(ValueError, match="a is not aligned to its float32 elements"):
        ck.plan(ck.matmul, a, A).export(tmp_path, "it")


def test_a_layer_is_not_named_after_a_header_of_the_system(fake, tmp_path):
    (layers := tmp_path / "layers.csv").write_text("name,m,n,k\nfeatures,8,8,8\n")
    assert export(tmp_path / "c", layers) == 0
    assert sorted(contents(tmp_path / "c")) == ["layer_features.c", "layer_features.h"]


@pytest.mark.parametrize(
    ("folder", "name", "error", "cause"),
    [
        (".", "3x3", ValueError, "must be a letter"),
        (".", "../up", ValueError, "must be a letter"),
        (".", "", ValueError, "must be a letter"),
        (".", "cuda", ValueError, "would hide <cuda.h>"),
        (".", None, TypeError, "must be a string"),
        (".", "taken", IsADirectoryError, "taken.c is a folder"),
        ("file/below", "it", NotADirectoryError, "file is not a folder"),
    ],
)
def test_a_bad_destination(folder, name, error, cause, tmp_path):
    (tmp_path / "taken.c").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(error, match=cause):
        ck.plan(ck.sgemm, A, A).export(tmp_path / folder, name, overwrite=True)
    assert contents(tmp_path) == {"taken.c": True, "file": ""}


def test_an_empty_result(tmp_path):
    with pytest.raises(ValueError, match=r"nothing to export.*\(0, 8\)"):
        ck.plan(ck.sgemm, A[:0], A).export(tmp_path, "it")


def test_the_command_names_each_direction(fake, tmp_path, capsys):
    assert (
        export(tmp_path, *LAYER.split(), "--direction", "all", "--name", "dw", "--arch", "sm_80")
        == 0
    )
    names = "dw", "dw_grad_input", "dw_grad_weight"
    assert {*contents(tmp_path)} == {name + suffix for name in names for suffix in (".h", ".c")}
    assert capsys.readouterr().out.count("for A100: <") == 3


def test_the_command_writes_all_layers_or_none(fake, tmp_path, capsys):
    (layers := tmp_path / "layers.csv").write_text("name,m,n,k\nfc.1,8,8,8\n2nd,8,8,16\n")
    (folder := tmp_path / "c").mkdir()
    (folder / "layer_2nd.c").write_text("mine")
    assert export(folder, layers) == 2
    assert "layer_2nd.c exists" in capsys.readouterr().err
    assert contents(folder) == {"layer_2nd.c": "mine"}
    assert export(folder, layers, "--overwrite") == 0
    assert sorted(contents(folder)) == ["fc_1.c", "fc_1.h", "layer_2nd.c", "layer_2nd.h"]


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "would both be FC_1.c"), (("--name", "it"), "is for one layer")]
)
def test_the_command_refuses_one_name_for_two_layers(flags, cause, tmp_path, capsys):
    (layers := tmp_path / "layers.csv").write_text("name,m,n,k\nfc.1,8,8,8\nFC-1,8,8,16\n")
    assert export(tmp_path / "c", layers, *flags) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "c").exists()
