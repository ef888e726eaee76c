# Zhang et al., "An improved scene text extraction method using Conditional Random Field and Optical Character
# Recognition". docs/papers.md explains each setting.
seed_everything: 0
model:
  output: runs/zhang2011.safetensors
  learning_rate: 0.006
  weight_decay: 0
  detector:
    candidates:
      type: Niblack
      color: false
      radius: 2
      margin: 8
      limits: {min_length: 16, min_height: 16, max_length: 200, max_thickness: 64, min_area: 40, min_fill: 12}
      first_limits: {min_length: 6, min_height: 6, min_area: 10}
      pixels_per_block: 128
    features:
      - type: AspectRatioFilter
      - type: GlyphFeatures
      - type: ShapeFeatures
    passes:
      - type: Pass
        graph: {type: NeighborhoodGraph, strict: true}
        potentials: &potentials {type: MixturePotentials, num_components: 12}
        crf: &crf {type: BeliefPropagation, mode: max, iterations: 10, damping: 0.3}
        lines: &lines {type: ChainGrouper, block_threshold: 0.35, max_vertical_offset: 1.0, background_count: 1, margin: 0.02}
        filters:
          - {type: OcrFilter, engine: builtin, penalty: 100, max_distance: 15, score_weight: 0.8, min_score: 0.3}
      - type: Pass
        graph: {type: NeighborhoodGraph, strict: false}
        potentials: *potentials
        crf: *crf
        lines: *lines
        filters:
          - {type: OcrFilter, engine: builtin, penalty: 60, max_distance: 100, score_weight: 0.6, min_score: 0.33}
    overlaps: {type: LineNms, overlap_threshold: 0.6}
    threshold: 0.25
    labelling:
      outlines: false
      min_overlap: 0.85
      min_height_ratio: 0.4
      ignore_min_height_ratio: 0.2
      ignore_max_height_ratio: 1.2
data:
  root: data
  sources:
    - {path: icdar2003/train, weight: 55}
    - {path: broadcast/train, weight: 20}
    - {path: overlays/train, weight: 15}
    - {path: no_text/train, weight: 10}
  validation: 0.2
  views: 400
  batch_size: 4
  augment: {zoom: 1.5, turn: 0, recolour: 0.3, damage: 0.2}
trainer:
  max_epochs: 18
  limit_val_batches: 0
  gradient_clip_val: 2.0
  default_root_dir: runs
  num_sanity_val_steps: 0
