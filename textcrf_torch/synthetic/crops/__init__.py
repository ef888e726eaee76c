"""Synthetic line crops for training the recognizer, rendered in batches on any device.

``corpus`` supplies text, ``atlas`` rasterizes each font once, ``typesetting`` lays out and warps lines,
``compositing`` colors them over backgrounds, and ``degradation`` imitates cameras and codecs.
"""
