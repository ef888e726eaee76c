"""Operators: one public function each, beside its torch reference. ``dispatch`` selects Numba or Triton kernels."""

from textcrf_torch.ops.batch_index import BatchIndex
from textcrf_torch.ops.components import compute_value_terms, label_components, measure_components
from textcrf_torch.ops.dispatch import is_on_host, is_padded, needs_gradient, use_backend, use_storage_mode
from textcrf_torch.ops.energies import compute_expected_energy
from textcrf_torch.ops.formulas import (
    compile_edge_formula,
    compile_pair_formula,
    compile_row_formula,
    register_formula_helper,
)
from textcrf_torch.ops.graphs import find_sector_neighbors, label_graph_components, mask_unique_edges
from textcrf_torch.ops.layers import Convolution, Dense, Head, apply_layers
from textcrf_torch.ops.layout import Column, ComponentLimits, PyramidLayout
from textcrf_torch.ops.maps import filter_gray, sum_boxes
from textcrf_torch.ops.messages import apply_fused_graph_network, reduce_messages
from textcrf_torch.ops.numba.compilation import compile_kernel
from textcrf_torch.ops.numba.threads import adapt_thread_count
from textcrf_torch.ops.pixels import build_pyramid, pad_pyramid, sample_patches, threshold_niblack
from textcrf_torch.ops.polygons import fill_quads
from textcrf_torch.ops.segments import expand_counts, segment_max, segment_sum
from textcrf_torch.ops.strokes import paint_tiles
from textcrf_torch.ops.tables import concat_columns, normalize_rows, zero_padding

__all__ = [
    "BatchIndex",
    "Column",
    "ComponentLimits",
    "Convolution",
    "Dense",
    "Head",
    "PyramidLayout",
    "adapt_thread_count",
    "apply_fused_graph_network",
    "apply_layers",
    "build_pyramid",
    "compile_edge_formula",
    "compile_kernel",
    "compile_pair_formula",
    "compile_row_formula",
    "compute_expected_energy",
    "compute_value_terms",
    "concat_columns",
    "expand_counts",
    "fill_quads",
    "filter_gray",
    "find_sector_neighbors",
    "is_on_host",
    "is_padded",
    "label_components",
    "label_graph_components",
    "mask_unique_edges",
    "measure_components",
    "needs_gradient",
    "normalize_rows",
    "pad_pyramid",
    "paint_tiles",
    "reduce_messages",
    "register_formula_helper",
    "sample_patches",
    "segment_max",
    "segment_sum",
    "sum_boxes",
    "threshold_niblack",
    "use_backend",
    "use_storage_mode",
    "zero_padding",
]
