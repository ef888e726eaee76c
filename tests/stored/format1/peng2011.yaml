# Peng et al., "Text Extraction from Video Using Conditional Random Fields". docs/papers.md explains each setting.
seed_everything: 0
model:
  output: runs/peng2011.safetensors
  learning_rate: 0  # the potentials fit themselves before and after the gradient steps, and need none
  detector:
    candidates:
      type: Canny
      clip: 1.0
      low: 0.8
      high: 1.9
      limits: {min_length: 6, min_height: 6, max_length: 400, max_thickness: 100}
    features:
      - {type: Corners, thresholds: [3.0e-6, 1.0e-4], windows: &windows [[0, 0], [2.5, 0], [0, 0.7]]}
      - {type: Gabor, octaves: 3, windows: *windows}
      - {type: Placement}
    passes:
      - type: Pass
        graph: {type: Nearest, k: 4}
        potentials:
          type: Association
          scorer: {type: RbfScorer, gamma: 0.1, cost: 8, centres: 512}
        crf: {type: GraphCut}
        lines: {type: Extension, heights: 1.0, tau: 0, tau_heights: 0.5, margin: 0.12}
    overlaps: {type: Duplicates}
    threshold: 0.0
    labelling: {inside: 0.9, min_size: 0, ignore: 1, slack: 0}
data:
  root: data
  sources:
    - {path: broadcast/train, weight: 55}
    - {path: lecture/train, weight: 12}
    - {path: td500/train, weight: 20}
    - {path: no_text/train, weight: 13}
  validation: 0.2
  views: 1600
  augment: {zoom: 1.5, turn: 0, recolour: 0.3, damage: 0.3}
trainer:
  max_epochs: 1
  limit_train_batches: 2
  limit_val_batches: 2
  default_root_dir: runs
  num_sanity_val_steps: 0
  enable_checkpointing: false
