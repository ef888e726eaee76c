"""The presets and training recipes, installed as ``textcrf_torch.configs``."""
