"""`textcrf demo`: render a frame, detect and read its text, and save an image of the result."""

from pathlib import Path

from textcrf_torch.cli.options import (
    add_detector_options,
    add_recognizer_options,
    choose_device,
    create_command_parser,
    load_detector,
    load_recognizer,
)


def main(argv: list[str]) -> int:
    parser = create_command_parser("demo")
    parser.add_argument("-o", "--output", type=Path, default=Path("demo"), help="the output directory (default: demo)")
    add_detector_options(parser)
    add_recognizer_options(parser)
    args = parser.parse_args(argv)

    import torch
    from PIL import Image

    from textcrf_torch.media.files import lock_outputs, save_image
    from textcrf_torch.spotter import TextSpotter
    from textcrf_torch.synthetic.showcase import render_showcase
    from textcrf_torch.visualization.drawing import draw_quads, make_image_grid

    pixels, _ = render_showcase()
    spotter = TextSpotter(load_detector(args), load_recognizer(args))
    with torch.no_grad():
        result = spotter(torch.tensor(pixels).permute(2, 0, 1).to(choose_device(args.device)))[0]
    for box, score, text in zip(result.boxes.round().int().tolist(), result.scores.tolist(), result.texts, strict=True):
        print(f"{box!s:<24} {score:.2f}  {text}")
    tiles = [draw_quads(pixels, result.quads.cpu()), Image.fromarray(result.masks("stroke").cpu().numpy())]
    frame_path, result_path = args.output / "frame.png", args.output / "result.png"
    with lock_outputs([frame_path, result_path]):
        save_image(Image.fromarray(pixels), frame_path)
        save_image(make_image_grid(tiles, ["Lines", "Stroke mask"]), result_path)
    print(f"Found {len(result)} lines in {frame_path}; see {result_path}")
    return 0
