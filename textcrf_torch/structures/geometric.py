"""The guarded import of torch-geometric. It takes seconds, so import this module inside the functions that need it.

Release 2.8 passes two classes to ``torch.jit.script`` on import, which torch 2.16 has removed. Only TorchScript needs
the result, so the identity function replaces it for the duration of the import.
"""

import warnings

import torch

_has_script = hasattr(torch.jit, "script")
if not _has_script:
    torch.jit.script = lambda target: target  # type: ignore[attr-defined]
try:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.script")
        from torch_geometric import nn, transforms
        from torch_geometric.data import Batch, Data
        from torch_geometric.nn import MessagePassing
        from torch_geometric.utils import remove_self_loops, scatter, to_undirected
finally:
    if not _has_script:
        delattr(torch.jit, "script")

__all__ = ["Batch", "Data", "MessagePassing", "nn", "remove_self_loops", "scatter", "to_undirected", "transforms"]
