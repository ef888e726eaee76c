"""Training data, the training loop, fine-tuning and evaluation. Inference imports nothing from this package."""
