"""Turns Fashion-MNIST into train.npz and test.npz, with pixels from 0 to 1: `python fashion.py [FROM] [--out TO]`."""

import argparse
import gzip
from pathlib import Path

import numpy as np

PARTS = {"train": "train", "test": "t10k"}
IMAGES_HEADER, LABELS_HEADER = 16, 8  # bytes


def read(path, header):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    for name, prefix in PARTS.items():
        try:
            pixels = read(arguments.source / f"{prefix}-images-idx3-ubyte.gz", IMAGES_HEADER)
            labels = read(arguments.source / f"{prefix}-labels-idx1-ubyte.gz", LABELS_HEADER)
        except FileNotFoundError as error:
            fix = "Install Debian's dataset-fashion-mnist, or name the folder that has its four files"
            parser.exit(1, f"{error.filename} is missing. {fix}.\n")
        path = arguments.out / f"{name}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, x=pixels.reshape(len(labels), -1) / np.float32(255), y=labels)
        print(f"Wrote {len(labels):,} rows to {path}")


if __name__ == "__main__":
    main()
