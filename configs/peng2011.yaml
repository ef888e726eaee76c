# Peng et al., "Text Extraction from Video Using Conditional Random Fields". docs/papers.md explains each setting.
seed_everything: 0
model:
  output: runs/peng2011.safetensors
  learning_rate: 0.004
  detector:
    candidates:
      type: Canny
      clip_limit: 0
      sigma: 0.2
      low_threshold: 0.4
      high_threshold: 0.7
      levels: 4
      max_run_length: 32
      limits: {min_length: 8, min_height: 8, max_length: 400, max_thickness: 64}
      first_limits: {min_length: 6, min_height: 5}
    features:
      - {type: CornerFeatures, level: 1, thresholds: [3.0e-6, 1.0e-4], windows: &windows [[0, 0], [2.5, 0], [0, 0.7]]}
      - {type: GaborFeatures, first_octave: 1, octaves: 3, wavelength: 3.0, sigma: 1.0, windows: *windows}
      - {type: BoxFeatures}
      - {type: ShapeFeatures}
    passes:
      - type: Pass
        graph: {type: KnnGraph, k: 4}
        potentials:
          type: SvmPotentials
          scorer: {type: RbfScorer, gamma: 0.1, cost: 8, num_centers: 768}
        crf: {type: MeanField, iterations: 5}
        lines:
          type: ExtensionGrouper
          max_height_difference: 1.0
          baseline_tolerance_pixels: 0
          baseline_tolerance: 0.5
          extension: 2.5
          min_row_overlap: 0.58
          block_threshold: 0.45
          background_count: 1.3
          mean_edge_weight: 1.0
          margin: 0.19
          end_margin: 0.05
    overlaps: {type: LineNms, overlap_threshold: 0.6, max_merge_gap: 1.0}
    threshold: 0.42
    labelling: {min_overlap: 0.85, min_height_ratio: 0, ignore_overlap: 0.7, tolerance: 0.05}
data:
  root: data
  sources:
    - {path: broadcast/train, weight: 35}
    - {path: overlays/train, weight: 30}
    - {path: lecture/train, weight: 7}
    - {path: born_digital/train, weight: 8}
    - {path: td500/train, weight: 8}
    - {path: no_text/train, weight: 12}
  validation: 0.2
  views: 720
  batch_size: 6
  augment: {zoom: 1.5, turn: 0, recolour: 0.3, damage: 0.3}
trainer:
  max_epochs: 3
  limit_val_batches: 2
  default_root_dir: runs
  num_sanity_val_steps: 0
