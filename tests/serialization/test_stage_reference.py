"""docs/stages.md matches the stages. Regenerate it with ``python -m tests.serialization.test_stage_reference``."""

import dataclasses
import inspect
import json
from pathlib import Path

import textcrf_torch.detector  # noqa: F401  (registers the stages)
from textcrf_torch.serialization.migrations import STAGE_MIGRATIONS
from textcrf_torch.structures import Labelling
from textcrf_torch.structures.settings import describe_type
from textcrf_torch.structures.stage import BUILTIN_STAGES

PAGE = Path(__file__).parents[2] / "docs" / "stages.md"
SECTIONS = {
    "candidates": "Candidates",
    "features": "Features",
    "detector": "Passes",
    "graphs": "Graphs",
    "potentials": "Potentials",
    "nn": "Scorers",
    "lines": "Grouping, line filters and overlaps",
    "ocr": "OCR",
    "structures": "Training labels",
}
INTRODUCTION = """# Stage settings

In a config, a stage is a mapping of its `type` and its settings, such as `{type: Niblack, margin: 7}`. A value of the
wrong type or out of range raises `ValueError`. The defaults here are those of the classes; `detector.settings()` gives
a preset's values. [The CRF page](crf.md#solvers) covers the solvers. Format 1 names, in parentheses, still load.

This page is generated from the source by `python -m tests.serialization.test_stage_reference`."""


def format_name(name, old_name):
    return f"`{name}`" + (f" (`{old_name}`)" if old_name not in (None, name) else "")


def format_stage(stage_class):
    migration = STAGE_MIGRATIONS.get(stage_class.__name__)
    old_names = {new: old for old, new in migration.setting_renames.items()} if migration else {}
    summary = inspect.getdoc(stage_class).split("\n\n")[0].replace("``", "`")
    rows = []
    for field in dataclasses.fields(stage_class):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        cells = [
            format_name(field.name, old_names.get(field.name)),
            "required" if default is dataclasses.MISSING else f"`{json.dumps(default)}`",
            describe_type(field.type, field.metadata["low"], field.metadata["high"]),
            field.metadata["description"],
        ]
        rows.append(f"| {' | '.join(cells)} |")
    table = ["\n".join(["| Setting | Default | Accepts | Meaning |", "|---|---|---|---|", *rows])] if rows else []
    return [f"### {format_name(stage_class.__name__, migration and migration.old_type)}", summary, *table]


def format_page():
    stage_classes = [cls for _, cls in sorted(BUILTIN_STAGES.items()) if dataclasses.is_dataclass(cls)]
    paragraphs = {package: [f"## {title}"] for package, title in SECTIONS.items()}
    for stage_class in (*stage_classes, Labelling):
        if not stage_class.__doc__.startswith("The base class"):
            paragraphs[stage_class.__module__.split(".")[1]] += format_stage(stage_class)
    return "\n\n".join([INTRODUCTION, *(text for section in paragraphs.values() for text in section)]) + "\n"


def test_stage_reference_is_current():
    assert PAGE.read_text("utf-8") == format_page(), __doc__


if __name__ == "__main__":
    PAGE.write_text(format_page(), "utf-8")
