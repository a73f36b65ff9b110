import numpy as np
import pytest
from PIL import Image

from mxtrt.errors import InputError
from mxtrt.vision import read_image

RGB = np.random.RandomState(0).randint(256, size=(6, 10, 3)).astype("uint8")
GREY = RGB[..., :1].repeat(3, axis=2)
DEEP = RGB.astype("uint16") * 257


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (RGB, RGB),
        (RGB[..., 0], GREY),
        (RGB[..., :1], GREY),
        (RGB[..., :2], GREY),
        (np.dstack([RGB, RGB[..., 0]]), RGB),
        (DEEP, RGB),
        (DEEP.astype(">u2"), RGB),
    ],
)
def test_arrays(array, expected):
    pixels = read_image(array)
    assert pixels.dtype == np.uint8 and np.array_equal(pixels, expected)


def test_an_ndarray():
    mx = pytest.importorskip("mxnet")
    assert np.array_equal(read_image(mx.nd.array(RGB, dtype="uint8")), RGB)


def palette():
    picture = Image.fromarray(np.arange(60, dtype="uint8").reshape(6, 10))
    picture.putpalette(RGB.tobytes())
    picture.info["transparency"] = bytes(range(60))
    return picture


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("picture", "suffix", "expected"),
    [
        (Image.fromarray(RGB), "png", RGB),
        (Image.fromarray(RGB[..., 0]), "png", GREY),
        (Image.fromarray(RGB[..., :2]), "png", GREY),
        (Image.fromarray(RGB[..., 0] > 127), "png", (GREY > 127) * 255),
        (Image.fromarray(np.dstack([RGB, RGB[..., 0]])), "png", RGB),
        (Image.fromarray(DEEP[..., 0]), "png", GREY),
        (Image.fromarray(RGB).convert("CMYK"), "tiff", RGB),
        (palette(), "png", RGB),
    ],
)
def test_files_and_pillow_images(picture, suffix, expected, tmp_path):
    picture.save(path := tmp_path / f"picture.{suffix}")
    for image in picture, path, str(path):
        pixels = read_image(image)
        assert pixels.dtype == np.uint8 and np.array_equal(pixels, expected)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_exif_rotation(orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RGB, turns)).save(path := tmp_path / "turned.png", exif=exif)
    assert np.array_equal(read_image(path), RGB)
    assert np.array_equal(read_image(Image.open(path)), RGB)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (None, "cv2.imread"),
        (RGB[None], r"shape \(1, 6, 10, 3\)"),
        (RGB.transpose(2, 0, 1), "1 to 4 channels"),
        (RGB[:0], "shape"),
        (RGB / 255, "float64.*astype"),
        (Image.new("F", (2, 2)), "floats"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "80,000,000 pixels"),
        ("absent.jpg", "absent.jpg.*Check the path"),
        (__file__, "as an image"),
    ],
)
def test_what_is_no_image(image, message):
    with pytest.raises(InputError, match=message):
        read_image(image)


@pytest.mark.parametrize("lenient", [False, True], ids=["plain", "after GluonCV"])
def test_cut_and_oversized_files(tmp_path, monkeypatch, lenient):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", lenient)
    Image.fromarray(np.tile(RGB, (20, 20, 1))).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="file is whole"):
        read_image(path)
    for side in 9000, 90000:
        (path := tmp_path / "vast.pgm").write_text(f"P5 {side} {side} 255 ")
        with pytest.raises(InputError, match="over the limit"):
            read_image(path)
