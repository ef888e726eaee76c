# Zhang et al., "An improved scene text extraction method using Conditional Random Field and Optical Character
# Recognition". docs/papers.md explains each setting.
seed_everything: 0
model:
  output: runs/zhang2011.safetensors
  learning_rate: 0  # the potentials fit themselves before the gradient steps, and need none
  detector:
    candidates:
      type: Niblack
      levels: 1
      colour: false
      cell: 1
      radius: 25
      gain: 5
      margin: 10
      max_margin: 60
      limits: {min_length: 8, min_height: 8, max_length: 600, min_area: 20, min_fill: 10}
    features:
      - type: Proportions
      - type: Company
      - type: Glyph
    passes:
      - type: Pass
        graph: {type: Neighbourhood, strict: true}
        potentials: {type: Mixtures, components: 4, lean: 1.3}
        crf: &crf {type: BeliefPropagation, mode: max, iterations: 20, damping: 0.5}
        lines: &lines {type: Chain, space: 0.17, shift: 0.75, margin: 0.03}
        filters:
          - {type: OcrFilter, penalty: 32, limit: 4}
      - type: Pass
        graph: {type: Neighbourhood, strict: false}
        potentials: {type: Mixtures, components: 4, lean: 1.2}
        crf: *crf
        lines: *lines
        filters:
          - {type: OcrFilter, penalty: 8, limit: 6}
    overlaps: {type: Occupancy}
    threshold: 0.0
    labelling: {outlines: false}
data:
  root: data
  sources:
    - {path: icdar2003/train}
  augment: null
trainer:
  max_epochs: 1
  limit_train_batches: 2
  limit_val_batches: 2
  default_root_dir: runs
  num_sanity_val_steps: 0
  enable_checkpointing: false
