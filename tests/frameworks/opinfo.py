"""`python -m tests.frameworks.opinfo [DEVICE]`: PyTorch's own samples.

With a device they run under `enable()`, and else through the functions of `convkern.torch`.
Importing them freezes PyTorch's flags, so this is a process.
"""

import sys
from functools import partial

import torch

import convkern.torch as ckt
from tests.frameworks.backend_cases import counting

CONVOLUTIONS = [f"nn.functional.conv{k}{n}d" for k in ("", "_transpose") for n in (1, 2, 3)]


def results(function, sample):
    tensors = [t for t in (sample.input, *sample.args) if isinstance(t, torch.Tensor)]
    y = function(sample.input, *sample.args, **sample.kwargs)
    return y, *torch.autograd.grad(y.square().sum(), [t for t in tensors if t.requires_grad])


def through_our_functions(info):
    samples = [*info.sample_inputs("cpu", torch.float64, requires_grad=True)]
    ours = getattr(ckt, info.name.rpartition(".")[2])
    for sample in samples + [sample.noncontiguous() for sample in samples]:
        torch.testing.assert_close(results(ours, sample), results(info.op, sample))
    return len(samples)


def under_enable(device, info):
    """It counts the samples that ran wholly on our kernels, which all but a few do."""
    samples, ours = [*info.sample_inputs(device, torch.float32, requires_grad=True)], 0
    ckt.prepare(lambda: [info.op(each.input, *each.args, **each.kwargs) for each in samples])
    for sample in samples:
        with counting(device) as counts, ckt.enable():
            found = results(info.op, sample)
        for each, expected in zip(found, results(info.op, sample), strict=True):
            assert each.stride() == expected.stride()
            assert (each - expected).norm() <= 1e-5 * expected.norm()
        is_odd = not sample.input.numel() or "output_padding" in sample.kwargs
        assert is_odd or not counts["pytorchs"]
        ours += counts["ours"] == 2
    return ours


def main(device=None):
    torch.backends.cudnn.allow_tf32 = False
    from torch.testing._internal.common_methods_invocations import op_db

    check = partial(under_enable, device) if device else through_our_functions
    for info in op_db:
        if info.name in CONVOLUTIONS or (info.name == "matmul" and not device):
            print("agreed:", info.name, check(info))


if __name__ == "__main__":
    main(*sys.argv[1:])
