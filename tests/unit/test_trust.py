"""The cache loads code only from files that no other user could have written."""

import grp
import os
import pwd
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from convkern.cli import main
from convkern.jit import host_compiler, storage, trust
from convkern.jit.cache import KERNELS
from convkern.jit.parsed import TEMPLATES
from convkern.jit.storage import digest
from convkern.tuning.records import RECORDS

KEY, CODE = digest("key"), b"code"
STRANGER = 54321
STEPS = ["file", "store", "cache", "above"]

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
pytestmark = pytest.mark.filterwarnings("ignore:convkern compiles again")


@pytest.fixture
def tmp_path():
    """Other users can enter it, unlike pytest's own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(tmp_path / "above" / "cache"))
    trust._is_private_group.cache_clear()
    storage._warn_once.cache_clear()
    yield tmp_path / "above" / "cache"
    trust._is_private_group.cache_clear()


def filled(store=KERNELS):
    """The paths on the way to a file of the store, by their names in `STEPS`."""
    assert store.write(KEY, CODE)
    assert store.read(KEY) == CODE
    (entry,) = store.entries()
    return dict(zip(STEPS, (entry.path, *entry.path.parents), strict=False))


def with_group(monkeypatch, name, members=(), primary=()):
    """Every group gets this name and these members, and this user is "me"."""
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: SimpleNamespace(pw_name="me"))
    monkeypatch.setattr(grp, "getgrgid", lambda gid: SimpleNamespace(gr_name=name, gr_mem=members))
    gid = os.getegid() or STRANGER
    users = [SimpleNamespace(pw_name=each, pw_gid=gid) for each in ("me", *primary)]
    monkeypatch.setattr(pwd, "getpwall", lambda: users)
    return gid


@pytest.mark.parametrize("store", [KERNELS, TEMPLATES], ids=["kernels", "templates"])
@pytest.mark.parametrize("mode", [0o775, 0o757])
@pytest.mark.parametrize("step", STEPS)
def test_nothing_is_loaded_that_others_may_write(store, step, mode, monkeypatch):
    with_group(monkeypatch, "staff")
    filled(store)[step].chmod(mode)
    assert store.read(KEY) is None
    assert store.write(KEY, CODE) == (step == "file")
    assert store.read(KEY) == (CODE if step == "file" else None)


@as_root
@pytest.mark.parametrize("step", STEPS)
def test_nothing_is_loaded_that_another_user_owns(step):
    os.chown(filled()[step], STRANGER, -1)
    assert KERNELS.read(KEY) is None


@as_root
def test_what_root_has_shipped_serves_every_user(monkeypatch):
    for step, path in filled().items():
        path.chmod(0o444 if step == "file" else 0o555)
    monkeypatch.setattr(os, "geteuid", lambda: STRANGER)
    assert KERNELS.read(KEY) == CODE


@pytest.mark.parametrize(("step", "loaded"), [("above", CODE), ("cache", CODE), ("store", None)])
def test_a_sticky_folder_may_lie_above(step, loaded):
    filled()[step].chmod(0o1777)
    assert KERNELS.read(KEY) == loaded


@pytest.mark.parametrize(
    ("home", "loaded"), [(0o700, CODE), (0o744, CODE), (0o710, None), (0o701, None)]
)
@pytest.mark.parametrize("step", STEPS[1:])
def test_others_cannot_write_below_a_closed_folder(step, home, loaded, tmp_path, monkeypatch):
    with_group(monkeypatch, "staff")
    filled()[step].chmod(0o775)
    tmp_path.chmod(home)
    assert KERNELS.read(KEY) == loaded
    assert KERNELS.write(KEY, CODE) == bool(loaded)


@pytest.mark.parametrize("way_out", ["../above", "relative", "absolute"])
def test_a_closed_folder_does_not_guard_what_lies_outside(way_out, tmp_path, monkeypatch):
    above = filled()["above"]
    (home := tmp_path / "home").mkdir(0o700)
    (home / "relative").symlink_to("../above")
    (home / "absolute").symlink_to(above)
    monkeypatch.setenv("CONVKERN_CACHE_DIR", str(home / way_out / "cache"))
    assert KERNELS.read(KEY) == CODE
    above.chmod(0o777)
    assert KERNELS.read(KEY) is None


def test_a_refused_cache_warns_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        (above := filled()["above"]).chmod(0o777)
        assert RECORDS.write(KEY, b"{}") and not caught
        assert not any(store.write(KEY, CODE) for store in (KERNELS, TEMPLATES, KERNELS))
    (message,) = (str(each.message) for each in caught)
    assert str(above) in message and "chmod go-w" in message


@pytest.mark.parametrize("umask", [0o000, 0o002, 0o077])
def test_any_umask_makes_a_cache_that_is_trusted(umask):
    usual = os.umask(umask)
    try:
        assert RECORDS.write(KEY, b"{}")
        paths = filled()
    finally:
        os.umask(usual)
    assert not any(path.stat().st_mode & 0o022 for path in paths.values())


@pytest.mark.parametrize(
    ("others", "loaded"), [({}, CODE), ({"members": ["you"]}, None), ({"primary": ["you"]}, None)]
)
def test_a_group_of_this_user_alone_may_write(others, loaded, monkeypatch):
    gid = with_group(monkeypatch, "me", **others)
    for path in filled().values():
        os.chown(path, -1, gid)
        path.chmod(0o775)
    assert KERNELS.read(KEY) == loaded
    monkeypatch.setattr(os, "listxattr", lambda path: ["system.posix_acl_access"])
    assert KERNELS.read(KEY) is None


@pytest.mark.parametrize("exposed", ["near", "far"])
def test_a_link_is_followed_if_both_its_ends_are_safe(exposed, tmp_path, monkeypatch):
    for name in "near", "far":
        (tmp_path / name).mkdir(0o755)
    (tmp_path / "near" / "link").symlink_to("../far")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONVKERN_CACHE_DIR", "near/link/cache")
    filled()
    (tmp_path / exposed).chmod(0o777)
    assert KERNELS.read(KEY) is None


@as_root
def test_the_link_of_another_user_is_not_followed(folder, tmp_path):
    filled()
    folder.symlink_to(folder.rename(tmp_path / "moved"))
    assert KERNELS.read(KEY) == CODE
    os.lchown(folder, STRANGER, -1)
    assert KERNELS.read(KEY) is None


def test_only_a_plain_file_is_read(tmp_path):
    path = filled()["file"]
    path.symlink_to(path.rename(tmp_path / "moved"))
    assert KERNELS.read(KEY) is None
    for store in KERNELS, RECORDS:
        (path := filled(store)["file"]).unlink()
        os.mkfifo(path)
        assert store.read(KEY) is None


def test_a_loop_of_links_is_a_miss(folder):
    folder.parent.symlink_to(folder.parent)
    assert not KERNELS.write(KEY, CODE)
    assert KERNELS.read(KEY) is None


def test_a_library_that_others_could_have_written_is_compiled_again():
    assert host_compiler.library("int answer(void) { return 1; }")
    (wrong,) = KERNELS.entries()
    source = "int answer(void) { return 42; }"
    assert host_compiler.library(source)
    (right,) = {entry.path for entry in KERNELS.entries()} - {wrong.path}
    KERNELS.write(right.stem, KERNELS.read(wrong.path.stem))
    assert host_compiler.library(source).answer() == 1
    right.chmod(0o666)
    assert host_compiler.library(source).answer() == 42


def test_a_library_is_not_loaded_from_a_temporary_folder_open_to_all(folder, tmp_path, monkeypatch):
    filled()
    (exposed := tmp_path / "tmp").mkdir()
    exposed.chmod(0o777)
    monkeypatch.setattr(tempfile, "tempdir", str(exposed))
    assert Path(host_compiler.library("int answer;")._name).is_relative_to(folder)
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can change"):
        assert host_compiler.library("int answer;") is None


def test_the_command_names_the_folder_that_keeps_kernels_out(capsys):
    (above := filled()["above"]).chmod(0o777)
    assert main(["cache"]) == 0
    assert capsys.readouterr().out.endswith(f"as another user can change {above}\n")
