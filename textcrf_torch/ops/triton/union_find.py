"""Lock-free concurrent union-find.

A node's key is an int64 whose low half is its index. A parent's key never exceeds its child's, so a root has the
smallest key in its tree.
"""

import triton
import triton.language as tl

from textcrf_torch.ops.triton.launch import is_any_set


@triton.jit
def get_node_index(key: tl.tensor) -> tl.tensor:
    return key.to(tl.int32)


@triton.jit
def union_trees(parent: tl.tensor, key: tl.tensor, other_key: tl.tensor) -> None:
    """Merge the trees of each lane's two keys. An inactive lane passes equal keys.

    The only memory access is an atomic minimum, so no read is stale. If a node already had a parent, the lane continues
    with the two parents. Both keys are smaller than the node's, so the loop terminates and no link is lost.
    """
    while is_any_set(key != other_key):
        larger = tl.maximum(key, other_key)
        smaller = tl.minimum(key, other_key)
        previous = tl.atomic_min(parent + get_node_index(larger), smaller, mask=larger != smaller, sem="relaxed")
        key = tl.where((larger != smaller) & (previous != larger), previous, smaller)
        other_key = smaller


@triton.jit
def compress_path(parent: tl.tensor, node: tl.tensor, mask: tl.tensor) -> None:
    """Point each ``node`` index under ``mask`` at its root. This must not share a launch with ``union_trees``.

    Only a node's lane writes it, and only with an ancestor, so a stale read merely lengthens the path. Storing each
    step gives pointer jumping on long chains.
    """
    ancestor = tl.load(parent + node, mask=mask, other=0)
    mask = mask & (get_node_index(ancestor) != node)
    while is_any_set(mask):
        next_ancestor = tl.load(parent + get_node_index(ancestor), mask=mask, other=0, volatile=True)
        mask = mask & (next_ancestor != ancestor)
        ancestor = next_ancestor
        tl.store(parent + node, ancestor, mask=mask)
