"""The entry point of ``textcrf`` and of ``python -m textcrf_torch``, the form that ``torchrun -m`` takes."""

import ctypes
import gc
import logging
import platform
import sys

from textcrf_torch.cli import main

# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes.
_MALLOC_OPTIONS = {-1: 2**28, -2: 2**26, -3: 2**25}


def _configure_allocator() -> None:
    """Stop glibc from returning each batch's buffers to the kernel. Their page faults cost a fifth of a video job."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def run() -> int:
    """Run the command line, with settings that apply to the entire process. Return the exit status."""
    if "--quiet" not in sys.argv:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("textcrf: %(message)s"))
        logger = logging.getLogger("textcrf_torch.compilation")
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    _configure_allocator()
    # Full collections would repeatedly traverse torch's many long-lived objects, during import and at exit.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    try:
        return main()
    finally:
        gc.disable()  # ``gc.freeze`` would save more, but makes Triton's bindings report leaks.


if __name__ == "__main__":
    raise SystemExit(run())
