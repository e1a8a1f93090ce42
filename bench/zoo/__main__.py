"""Collects the zoo's layers again, into layers.csv. It needs torchvision and timm, and no GPU."""

import argparse
import csv
from collections import Counter
from operator import attrgetter

from bench.zoo import PATH
from bench.zoo.sampling import kind, sample

COLUMNS = "suite", "name", *"nchwkrs", "stride", "pad", "dilation", "groups"


def main() -> None:
    argparse.ArgumentParser(prog="python -m bench.zoo", description=__doc__).parse_args()
    from bench.zoo import models  # It imports PyTorch, which `--help` should not need.

    layers = sample(models.layers_by_model())
    with PATH.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([[models.credit()], COLUMNS])
        writer.writerows(map(attrgetter(*COLUMNS), layers))
    kinds = (f"{count} {name}" for name, count in Counter(map(kind, layers)).most_common())
    print(f"{len(layers)} layers are in {PATH}: {', '.join(kinds)}")


if __name__ == "__main__":
    main()
