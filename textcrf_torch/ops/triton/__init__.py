"""The CUDA kernels, in Triton. None synchronizes, copies to the device, or has a data-dependent shape."""
