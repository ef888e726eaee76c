"""Image and video input and output. This package does not import torch."""
