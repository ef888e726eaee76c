"""Tone mapping from BT.2100 HDR to BT.709 SDR, as a 3D lookup table."""

from pathlib import Path

import numpy as np
from av.video.reformatter import ColorTrc

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG.

_REFERENCE_WHITE_NITS = 203  # BT.2408: the level of graphics and diffuse white.
_HLG_PEAK_NITS = 1000
_KNEE = 0.75  # Relative luminance above which highlights are compressed.
_SDR_GAMMA = 2.4  # BT.1886.
_TABLE_SIZE = 41
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def write_tone_mapping_table(path: Path, transfer: int) -> None:
    """Write a `.cube` file for FFmpeg's `lut3d` filter. `transfer` is one of `HDR_TRANSFERS`."""
    blue, green, red = np.mgrid[:_TABLE_SIZE, :_TABLE_SIZE, :_TABLE_SIZE].reshape(3, -1) / (_TABLE_SIZE - 1)
    signal = np.stack([red, green, blue], 1)
    nits = _decode_pq(signal) if transfer == ColorTrc.SMPTE2084 else _decode_hlg(signal)
    linear = (nits / _REFERENCE_WHITE_NITS @ _BT2020_TO_BT709.T).clip(0)
    # A Reinhard shoulder on the largest channel preserves hue.
    peak = linear.max(1, keepdims=True).clip(_KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    linear *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak
    np.savetxt(path, linear ** (1 / _SDR_GAMMA), "%.4f", header=f"LUT_3D_SIZE {_TABLE_SIZE}", comments="")


def _decode_pq(signal: np.ndarray) -> np.ndarray:
    """Apply the PQ EOTF (BT.2100, table 4). Returns nits."""
    power = signal ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _decode_hlg(signal: np.ndarray) -> np.ndarray:
    """Apply the HLG inverse OETF and the OOTF with gamma 1.2 (BT.2100, table 5). Returns nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return _HLG_PEAK_NITS * (scene @ _BT2020_LUMINANCE)[:, None] ** 0.2 * scene
