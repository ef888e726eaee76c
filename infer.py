"""Find text in images, folders and videos. Takes the arguments of `textcrf detect`."""

import sys

from textcrf_torch.cli import main

if __name__ == "__main__":
    sys.exit(main(["detect", *sys.argv[1:]]))
