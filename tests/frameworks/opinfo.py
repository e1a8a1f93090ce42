"""PyTorch's own samples. Importing them freezes its backends' flags, so this is a process."""

import torch
from torch.testing._internal.common_methods_invocations import op_db

import convkern.torch as ckt

NAMES = "matmul", *(f"nn.functional.conv{k}{n}d" for k in ("", "_transpose") for n in (1, 2, 3))


def results(function, sample):
    tensors = [t for t in (sample.input, *sample.args) if isinstance(t, torch.Tensor)]
    y = function(sample.input, *sample.args, **sample.kwargs)
    return y, *torch.autograd.grad(y.square().sum(), [t for t in tensors if t.requires_grad])


for info in (info for info in op_db if info.name in NAMES):
    samples = [*info.sample_inputs("cpu", torch.float64, requires_grad=True)]
    ours = getattr(ckt, info.name.rpartition(".")[2])
    for sample in samples + [sample.noncontiguous() for sample in samples]:
        torch.testing.assert_close(results(ours, sample), results(info.op, sample))
    print("agreed:", info.name, len(samples))
