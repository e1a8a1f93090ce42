"""Plans of NumPy arrays and their exports, which both launch on the fake driver."""

import ctypes
import re
from ctypes import byref, c_int, c_uint64, c_void_p

from convkern.arch.target import H100
from convkern.export import sources
from convkern.jit import render
from convkern.jit.compiler import Cubin
from convkern.jit.storage import digest
from convkern.ops import dispatch, host_epilogue
from convkern.ops.call import Call
from convkern.runtime import driver, executable
from convkern.runtime.arguments import ArgumentPacker
from convkern.tuning import sharing
from tests.export.building import C99, HERE, build, cuda_headers, succeed

STREAM, WORKSPACE = 0x5EED, 1 << 50
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class FakeDriver:
    """It also stands in for `driver.Device`."""

    target = H100

    def __init__(self, folder):
        self.path = folder / "libfakecuda.so"
        flags = "-std=gnu2x", "-shared", "-fPIC", "-isystem", cuda_headers()
        succeed("cc", *flags, HERE / "fake_driver.c", "-o", self.path)
        self.library, self._cubins = ctypes.CDLL(self.path), {}
        self.library.fake_launches.restype = ctypes.c_char_p

    def variable(self, name):
        return c_int.in_dll(self.library, f"fake_{name}")

    def launches(self):
        return self.library.fake_launches().decode().splitlines()

    def function(self, cubin, name, shared_bytes):
        function = c_void_p()
        assert not self.library.cuKernelGetFunction(byref(function), cubin)
        self.library.cuFuncSetAttribute(function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
        return function.value

    def replace_nvrtc(self, monkeypatch):
        """Each kernel that is rendered gets a cubin of the fake driver's kind."""

        def noting(launch, real=render.render):
            kernel = real(launch)
            names = [*kernel.arrays, *dict(kernel.scalars), *(m.array for m in kernel.maps)]
            packer = ArgumentPacker(kernel, names, lambda m: lambda address: bytes(128))
            size = len(packer.pack([1 << 40] * len(kernel.arrays) + [0] * len(names))) - 64
            counter = "fallbacks\0" * ("u64 fallbacks;" in kernel.source)
            image = f"{size} {kernel.name} {digest(kernel.source)[:8]}\0{counter}".encode()
            self._cubins.setdefault(kernel.source, Cubin(image, ""))
            return kernel

        monkeypatch.setattr(render, "render", noting)
        for module in (sources, executable):
            monkeypatch.setattr(module, "cubins", lambda all, _: [self._cubins[s] for s in all])

    def replace_the_gpu(self, monkeypatch):
        """NumPy arrays pass for those of a GPU."""
        from cuda.bindings import driver as bindings

        monkeypatch.setattr(driver, "bindings", lambda: bindings)
        monkeypatch.setattr(driver, "bare", lambda name: self.library[name])
        monkeypatch.setattr(driver, "call", lambda name: self.variable("version").value)
        monkeypatch.setattr(driver, "device", lambda ordinal: self)
        monkeypatch.setattr(Call, "device", lambda call: 0)
        monkeypatch.setattr(host_epilogue, "applies", lambda call: False)
        monkeypatch.setattr(dispatch, "_runners", {})
        monkeypatch.setattr(sharing, "_records", {})


class Exported:
    """A plan's export, compiled and loaded. Each array has a made-up address."""

    def __init__(self, plan, folder, fake, language=C99):
        header, source = plan.export(folder, "it")
        linking = "-x", "none", fake.path, "-o", folder / "it.so"
        build("-shared", "-fPIC", source, *linking, language=language)
        self.plan, self.header, self.source = plan, header.read_text(), source.read_text()
        self.library = ctypes.CDLL(folder / "it.so")
        names = re.findall(r"^    CUdeviceptr (\w+),$", self.header, re.MULTILINE)
        self.addresses = {name: i << 40 for i, name in enumerate(names, 1)}
        self.addresses["workspace"] = WORKSPACE

    def launch(self, scalars=None, **changes):
        *arrays, workspace = map(c_uint64, (self.addresses | changes).values())
        scalars = [scalars and byref(scalars)] * ("it_scalars" in self.header)
        return self.library.it_launch(*arrays, *scalars, workspace, c_void_p(STREAM))

    def launch_in_python(self, scalars=None):
        call = self.plan._described()
        arrays = call.value_names[: len(call.value_names) - len(call.scalars)]
        addresses = [self.addresses.get(sources.spelling.identifier(each), 0) for each in arrays]
        values = *addresses, *(scalars or call.scalars)
        self.plan._runner._executable.launch(values, STREAM, WORKSPACE)
