"""The migration from format 1 to format 2: stage types, setting names and state-dict keys.

No format 2 name is also a format 1 name with another meaning, so the migration is idempotent and needs no version.
It therefore also serves configs, checkpoints and settings dicts, which have no header.
"""

import re
from collections.abc import Mapping, MutableMapping
from typing import Any, NamedTuple

from torch import nn

from textcrf_torch.structures.settings import is_builtin


class StageMigration(NamedTuple):
    old_type: str
    setting_renames: Mapping[str, str] = {}
    # Applied to the old type name only: the values that keep its behavior where the format 2 default differs.
    added_settings: Mapping[str, Any] = {}


_NETWORK = {"width": "hidden_channels", "message": "message_channels", "rounds": "num_layers"}
_RULE = {"least": "min_block_count"}
_NMS = {"share": "overlap_threshold", "gap": "max_merge_gap"}

# Keyed by the format 2 type.
STAGE_MIGRATIONS = {
    "Niblack": StageMigration("Niblack", {"colour": "color", "colour_margin": "color_margin", "cell": "cell_size"}),
    "Canny": StageMigration(
        "Canny", {"clip": "clip_limit", "tiles": "grid_size", "low": "low_threshold", "high": "high_threshold"}
    ),
    "ShapeFeatures": StageMigration("Shape"),
    "ContextNetwork": StageMigration("Context", _NETWORK | {"reach": "search_radius"}),
    "CandidateFilter": StageMigration("Shortlist", {"logit": "logit_threshold"}),
    "PatchEmbedding": StageMigration(
        "Patches", {"spans": "scales", "strip": "strip_channels", "width": "out_channels"}
    ),
    "BackboneFeatures": StageMigration("Backbone"),
    "AspectRatioFilter": StageMigration("Proportions", {"widest": "max_width_ratio", "tallest": "max_height_ratio"}),
    "IsolatedComponentFilter": StageMigration("Company", {"ratio": "max_height_ratio"}),
    "GlyphFeatures": StageMigration("Glyph"),
    "CornerFeatures": StageMigration("Corners"),
    "GaborFeatures": StageMigration("Gabor"),
    "BoxFeatures": StageMigration("Placement"),
    "SectorKnnGraph": StageMigration("Sectors", {"reach": "search_radius"}),
    "KnnGraph": StageMigration("Nearest", {"reach": "search_radius"}),
    "NeighborhoodGraph": StageMigration("Neighbourhood"),
    "GnnPotentials": StageMigration("Learned", _NETWORK),
    "SvmPotentials": StageMigration("Association", {}, {"trainable_platt": False}),
    "MixturePotentials": StageMigration(
        "Mixtures", {"components": "num_components", "lean": "logit_bias"}, {"trainable_mixtures": False}
    ),
    "RbfScorer": StageMigration("RbfScorer", {"centres": "num_centers"}),
    "LinkGrouper": StageMigration(
        "Links", {"width": "hidden_channels", "caution": "offset_penalty", "support": "min_probability_sum"}
    ),
    "ExtensionGrouper": StageMigration(
        "Extension",
        _RULE
        | {
            "length": "extension",
            "heights": "max_height_difference",
            "tau": "baseline_tolerance_pixels",
            "tau_heights": "baseline_tolerance",
        },
    ),
    "ChainGrouper": StageMigration(
        "Chain",
        _RULE
        | {
            "gap": "max_gap",
            "shift": "max_vertical_offset",
            "heights": "max_height_difference",
            "space": "split_gap",
            "spacing": "split_spacing",
        },
    ),
    "LineRefiner": StageMigration("Refiner", {"width": "hidden_channels", "border": "pixel_margin"}),
    "LineVerifier": StageMigration("Verifier", {"width": "hidden_channels"}),
    "OcrFilter": StageMigration("OcrFilter", {"limit": "max_distance"}),
    "LineNms": StageMigration("Duplicates", _NMS),
    "OccupancyNms": StageMigration("Occupancy", _NMS | {"step": "quantization_step"}),
}
_LABELLING_RENAMES = {
    "inside": "min_overlap",
    "min_size": "min_height_ratio",
    "ignore": "ignore_overlap",
    "speck": "ignore_min_height_ratio",
    "max_size": "ignore_max_height_ratio",
    "slack": "tolerance",
    "halo": "redundant_contrast_ratio",
}
# Keyed by the name of a built-in module class: its renamed submodules, parameters and buffers.
_KEY_RENAMES = {
    "PatchEmbedding": {"strips": "strip_layers", "wholes": "output_layers"},
    "LineRefiner": {"layers": "convolutions", "mix": "mlp"},
    "LineVerifier": {"layers": "convolutions", "mix": "mlp", "alone": "strip_head"},
    "LinkGrouper": {"geometry": "geometry_head", "link": "link_head"},
    "LinearScorer": {"low": "feature_min", "high": "feature_max"},
    "RbfScorer": {"low": "feature_min", "high": "feature_max", "points": "centers"},
    "MixturePotentials": {"singles": "unary_mixtures", "pairs": "pair_mixtures", "strengths": "crf_weights"},
    "GaussianMixture": {"whiteners": "precision_factors", "offsets": "log_coefficients"},
    "StrokeNetwork": {
        "down": "encoder_half",
        "quarter": "encoder_quarter",
        "wide": "bottleneck",
        "whole": "line_context",
        "merged": "decoder_quarter",
        "rising": "decoder_half",
        "draft": "coarse_head",
        "fine": "refiner_input",
        "again": "refiner_encoder",
        "mixed": "refiner_decoder",
        "out": "head",
    },
}

NEW_TYPES = {migration.old_type: new_type for new_type, migration in STAGE_MIGRATIONS.items()}


def _rename_keys(values: Mapping[str, Any], renames: Mapping[str, str]) -> dict[str, Any]:
    """If both names are present, the old one is an override of format 2 settings, and takes precedence."""
    unchanged = {key: value for key, value in values.items() if key not in renames}
    return unchanged | {renames[key]: value for key, value in values.items() if key in renames}


def migrate_settings(settings: Any) -> Any:
    """Return a format 2 copy of the settings of a detector, a stage or a list of stages."""
    if isinstance(settings, list | tuple):
        return [migrate_settings(item) for item in settings]
    if not isinstance(settings, Mapping):
        return settings
    settings = {key: migrate_settings(value) for key, value in settings.items()}
    stored_type = settings.get("type")
    if not isinstance(stored_type, str):
        if isinstance(settings.get("labelling"), dict):
            settings["labelling"] = _rename_keys(settings["labelling"], _LABELLING_RENAMES)
        return settings
    new_type = NEW_TYPES.get(stored_type, stored_type)
    migration = STAGE_MIGRATIONS.get(new_type, StageMigration(new_type))
    added_settings = migration.added_settings if stored_type != new_type else {}
    return {**added_settings, **_rename_keys(settings, migration.setting_renames), "type": new_type}


def migrate_state_dict(model: nn.Module, state_dict: MutableMapping[str, Any], prefix: str = "", *_: Any) -> None:
    """Rename in place the format 1 keys under ``prefix``. This is a ``load_state_dict`` pre-hook for ``model``."""
    for path, module in model.named_modules():  # Parents come first, so each path is already migrated.
        renames = _KEY_RENAMES.get(type(module).__name__) if is_builtin(type(module)) else None
        if renames:
            pattern = re.compile(rf"({re.escape(prefix + path + '.' * bool(path))})({'|'.join(renames)})(\..*|)")
            for match in filter(None, map(pattern.fullmatch, list(state_dict))):
                state_dict[match[1] + renames[match[2]] + match[3]] = state_dict.pop(match[0])
