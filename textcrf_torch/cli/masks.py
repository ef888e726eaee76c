"""`textcrf masks`: a text mask for every frame."""

from textcrf_torch.cli.options import add_zone_options, create_file_parser


def main(argv: list[str]) -> int:
    parser = create_file_parser(
        "masks", "the output directory, which receives NAME.frames/000000.png, ... for each input"
    )
    parser.add_argument("--kind", choices=("stroke", "box"), default="stroke", help="glyphs (the default) or lines")
    add_zone_options(parser)
    args = parser.parse_args(argv)

    from PIL import Image

    from textcrf_torch.cli.runner.job import Job
    from textcrf_torch.media.files import get_frame_directory, get_frame_path, get_relative_paths, save_image
    from textcrf_torch.media.tables import Row
    from textcrf_torch.video import Zones, masks

    job, zones = Job(args, [args.output]), Zones(args.include, args.exclude)
    bases = {source: args.output / name for source, name in get_relative_paths(job.sources).items()}
    job.register_outputs({source: [get_frame_directory(base)] for source, base in bases.items()})

    def save_masks(source: str) -> list[Row]:
        for frame, mask in masks(job.read_frames(source), job.detector, args.kind, zones=zones):
            save_image(Image.fromarray(mask).convert("L"), get_frame_path(bases[source], frame.number, ".png"))
        return []

    return job.process_sources(save_masks)
