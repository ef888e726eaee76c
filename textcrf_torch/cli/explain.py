"""`textcrf explain`: an image of each stage's output, which shows where a line was lost."""

from pathlib import Path

from textcrf_torch.cli.options import add_detector_options, choose_device, create_command_parser, load_detector


def main(argv: list[str]) -> int:
    parser = create_command_parser("explain")
    parser.add_argument("image", type=Path)
    parser.add_argument("-o", "--output", type=Path, help="the image to write (default: ./NAME.explained.png)")
    add_detector_options(parser)
    args = parser.parse_args(argv)
    output = args.output or Path(f"{args.image.stem}.explained.png")

    from textcrf_torch.media.files import check_outputs, lock_outputs, save_image
    from textcrf_torch.media.images import read_image
    from textcrf_torch.visualization.explanation import draw_explanation

    check_outputs([args.image, args.model], [output])
    pixels = read_image(args.image)
    with lock_outputs([output]):
        save_image(draw_explanation(load_detector(args), pixels, choose_device(args.device)), output)
    print(output)
    return 0
