"""The review page: one offline HTML file for correcting the events of a video."""

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

from textcrf_torch.media.tables import Row, open_text_output


class ReviewRow(NamedTuple):
    """One event on the page.

    Attributes:
        record: The event's JSON Lines row.
        thumbnail: A JPEG image, or no bytes.
        position: The indices of its cue, of its row in that cue, and of its position in that row.
    """

    record: Row
    thumbnail: bytes
    position: tuple[int, int, int]


def write_review_page(
    path: Path, rows: Sequence[ReviewRow], title: str, kinds: Sequence[str], subtitle_kinds: Sequence[str]
) -> None:
    """Write the page. Its content security policy permits one script and embedded images, and no requests.

    Args:
        title: The video's path.
        kinds: The kinds that an event can be given.
        subtitle_kinds: The kinds that the downloaded SRT file holds.
    """
    data = {
        "title": title,
        "name": Path(title).stem or path.stem,
        "kinds": kinds,
        "subtitleKinds": subtitle_kinds,
        "rows": [row._asdict() | {"thumbnail": base64.b64encode(row.thumbnail).decode()} for row in rows],
    }
    resources = files(__package__)
    script = resources.joinpath("review.js").read_text("utf-8")
    page = Template(resources.joinpath("review.html").read_text("utf-8")).substitute(
        data=json.dumps(data).replace("<", "\\u003c"),  # No text can then close the script element.
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with open_text_output(path) as file:
        file.write(page)
