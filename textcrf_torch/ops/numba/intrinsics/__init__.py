"""All code that emits LLVM IR or uses Numba's compiler internals. Review this package when Numba is upgraded."""
