"""One of two processes: `python -m tests.frameworks.distributed FOLDER RANK DEVICE WAY`."""

import sys
import warnings

import torch
from torch.nn.parallel import DistributedDataParallel

import convkern.torch as ckt
from tests.frameworks.backend_cases import counting
from tests.frameworks.models import varied


def main(folder, rank, device, way):
    warnings.filterwarnings("error", "Grad strides do not match")
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", world_size=2, rank=int(rank)
    )
    # Like cuDNN's, the gradients that `enable` gives in float64 are never channels-last.
    order = torch.channels_last if way == "convert" else torch.contiguous_format
    plain, converted = (varied().eval().double().to(device, memory_format=order) for _ in range(2))
    x = torch.randn(4, 3, 12, 12, dtype=torch.float64).to(device)
    plain(x).square().mean().backward()
    shared = DistributedDataParallel(ckt.convert(converted) if way == "convert" else converted)
    ckt.prepare(shared, own := x.chunk(2)[int(rank)])
    with counting(device) as counts, ckt.enable():
        shared(own).square().mean().backward()
    assert +counts == ({"ours": 10} if way == "enable" else {})
    for ours, theirs in zip(converted.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    torch.distributed.destroy_process_group()
    print("the gradients are those of the whole batch")


if __name__ == "__main__":
    main(*sys.argv[1:])
