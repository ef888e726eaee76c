seed_everything: 0
model:
  output: runs/default.safetensors
  learning_rate: 0.004
  weight_decay: 0.06
  capacity_scale: 0.375
  detector:
    candidates:
      type: Niblack
      radius: 1
      margin: 7
      color_margin: 10
      limits: {min_length: 12, min_height: 8, max_length: 200, max_thickness: 32, min_area: 30, min_fill: 16}
      first_limits: {min_length: 5, min_height: 4, min_area: 8}
      finest_color_limits: {min_length: 5, min_height: 4, min_area: 8}
    features:
      - type: ShapeFeatures
      - type: ContextNetwork
      - type: CandidateFilter
      - type: PatchEmbedding
    passes:
      - type: Pass
        graph: {type: SectorKnnGraph}
        potentials: {type: GnnPotentials}
        crf: {type: MeanField, iterations: 2, damping: 0.25}
        lines: {type: LinkGrouper, margin: 0, end_margin: 0, negative_gap_ratio: 1.3}
        filters:
          - type: LineRefiner
            min_height: 4.5
            calibrate_by_height: false
            undershoot_weight: 1.5
            output_embedding: true
          - type: LineContext
    overlaps: {type: LineNms, max_merge_gap: -0.4}
    threshold: 0.5
    labelling: {ignore_min_height_ratio: 0.18, ignore_max_height_ratio: 1.45, redundant_contrast_ratio: 0.75}
data:
  root: data
  sources:
    - {path: broadcast/train, weight: 6}
    - {path: overlays/train, weight: 10}
    - {path: lecture/train, weight: 3}
    - {path: born_digital/train, weight: 7}
    - {path: icdar2003/train, weight: 7}
    - {path: td500/train, weight: 10}
    - {path: au_mstr/train, weight: 5}
    - {path: no_text/train, weight: 2}
    - {path: stock_photos/train, weight: 5}
  rendered: 8000
  rendered_weight: 45
  backgrounds: [no_text/train, stock_photos/train]
  views: 12000
  batch_size: 12
  workers: 2
trainer:
  max_epochs: 17
  gradient_clip_val: 2.0
  default_root_dir: runs
  num_sanity_val_steps: 0
