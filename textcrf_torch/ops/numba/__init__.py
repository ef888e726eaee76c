"""The CPU kernels, compiled by Numba. Each module mirrors the module of the same name in ``ops``."""
