seed_everything: 0
model:
  output: runs/recognizer.safetensors
  learning_rate: 0.003
  recognizer: {}
data:
  root: data
  sources:
    - broadcast/train
    - lecture/train
    - born_digital/train
    - icdar2003/train
    - overlays/train
    - crops/iiit5k/train
    - crops/svt/train
    - crops/icdar2015/train
  sentences: sentences
  words: fonts/usr/share/dict/american-english
  fonts: [/usr/share/fonts, /usr/share/texmf/fonts/opentype, fonts]
  backgrounds: [stock_photos/train/images, no_text/train/images]
  batch_width: 262144
  steps: 1200
  workers: 2
trainer:
  max_epochs: 10
  gradient_clip_val: 1.0
  default_root_dir: runs
  num_sanity_val_steps: 0
