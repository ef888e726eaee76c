"""Train a detector; the same as ``textcrf train``."""

import sys

from textcrf_torch.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
