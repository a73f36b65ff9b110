"""Run the tiny detector on the best device there is, and draw its boxes: python -m models.demo"""

from pathlib import Path

from models.shapes import CLASSES, draw_scene
from mxtrt.tools.timing import time_interleaved
from mxtrt.vision import Detector, draw_boxes

SYMBOL = Path(__file__).parent / "tiny_yolo3-symbol.json"
PICTURE = Path("out") / "demo.png"
HEIGHT, WIDTH = 352, 512


def main() -> None:
    image, shapes, _ = draw_scene(7, HEIGHT, WIDTH)
    detector = Detector(SYMBOL, size=(HEIGHT, WIDTH), classes=CLASSES)
    found = detector.detect(image)
    timing = time_interleaved({"detect": lambda _: detector.detect(image)}, seconds=1)["detect"]
    PICTURE.parent.mkdir(exist_ok=True)
    draw_boxes(image, *found, classes=CLASSES).save(PICTURE)

    print(detector.report)
    print(
        f"\nFound {len(found.ids)} objects in a {WIDTH}x{HEIGHT} picture of {len(shapes)} shapes."
    )
    print(f"From pixels to boxes: {timing.median_ms:.2f} ms (median of {timing.calls} calls).")
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
