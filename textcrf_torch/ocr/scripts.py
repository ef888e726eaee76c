"""Scripts outside the built-in recognizer's alphabet, which it identifies but does not read."""

from typing import NamedTuple


class UnsupportedScript(NamedTuple):
    tesseract_language: str
    letters: range  # Code points; unassigned ones are skipped.


# The order is that of the network's script outputs, and is stored in weights files.
UNSUPPORTED_SCRIPTS = {
    "Arabic": UnsupportedScript("ara", range(0xFE8D, 0xFEFD)),  # The presentation forms, which need no shaping.
    "Hebrew": UnsupportedScript("heb", range(0x05D0, 0x05EB)),
    "Thai": UnsupportedScript("tha", range(0x0E01, 0x0E4D)),
    "Devanagari": UnsupportedScript("hin", range(0x0905, 0x094E)),
    "Bengali": UnsupportedScript("ben", range(0x0985, 0x09CE)),
    "Gurmukhi": UnsupportedScript("pan", range(0x0A05, 0x0A4E)),
    "Gujarati": UnsupportedScript("guj", range(0x0A85, 0x0ACE)),
    "Tamil": UnsupportedScript("tam", range(0x0B85, 0x0BCE)),
    "Telugu": UnsupportedScript("tel", range(0x0C05, 0x0C4E)),
    "Kannada": UnsupportedScript("kan", range(0x0C85, 0x0CCE)),
    "Malayalam": UnsupportedScript("mal", range(0x0D05, 0x0D4E)),
    "Sinhala": UnsupportedScript("sin", range(0x0D85, 0x0DE0)),
    "Khmer": UnsupportedScript("khm", range(0x1780, 0x17D1)),
    "Myanmar": UnsupportedScript("mya", range(0x1000, 0x103F)),
    "Georgian": UnsupportedScript("kat", range(0x10D0, 0x10F1)),
    "Armenian": UnsupportedScript("hye", range(0x0561, 0x0587)),
    "Ethiopic": UnsupportedScript("amh", range(0x1200, 0x1280)),
}
