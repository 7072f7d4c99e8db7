import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from jnn import data

INK = np.kron(np.array([[1, 0, 1], [0, 1, 1]]), np.ones((8, 8))).astype(np.uint8)
GREY = 255 * (1 - INK)


def idx_bytes(array, code=0x08):
    return (
        bytes([0, 0, code, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def palette_image():
    image = Image.fromarray(INK).convert("P")
    image.putpalette([255, 255, 255, 0, 0, 0])
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", Image.fromarray(GREY)),
        ("a.BMP", Image.fromarray(GREY > 0)),
        ("a.JPeG", Image.fromarray(GREY).convert("RGB")),
        ("a.png", palette_image()),
        ("a.tiff", Image.fromarray(GREY)),
        ("a.tif", Image.fromarray(np.float32(1 - INK))),
        ("a.gif", Image.fromarray(GREY)),
        ("a.pgm", Image.fromarray(GREY)),
        ("a.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("a.png", Image.fromarray(np.dstack([0 * INK] * 3 + [255 * INK]))),
        ("a.png", Image.fromarray(np.dstack([0 * INK + 255, GREY]))),
    ],
)
def test_every_kind_of_image_gives_the_same_picture(tmp_path, name, image):
    image.save(tmp_path / name)
    for stray in (".DS_Store", "._a.png", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0\1")
    pictures = data.read_pictures(tmp_path)
    assert pictures.names == [name]
    np.testing.assert_allclose(pictures.grey()[0], 1 - INK, atol=0.02)


def test_images_come_in_natural_order_and_upright(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "10.png", exif=turned)
    Image.fromarray(np.dstack([GREY, GREY, 0 * GREY])).save(tmp_path / "9.png")
    pictures = data.read_pictures(tmp_path)
    assert pictures.names == ["9.png", "10.png"]
    np.testing.assert_array_equal(pictures.values[..., 0], [1 - INK] * 2)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("code", "dtype"), [(0x08, "u1"), (0x0B, ">i2"), (0x0D, ">f4")])
def test_idx(tmp_path, pack, code, dtype):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype)
    (tmp_path / "images").write_bytes(pack(idx_bytes(array, code)))
    np.testing.assert_array_equal(
        data.read_pictures(tmp_path / "images", limit=1).grey(), array[:1]
    )


@pytest.mark.parametrize(
    "text",
    [
        "#.\n.#\n\n##\n..",
        "\ufeff#.\r\n.#\r\n\r\n\r\n##\r\n..\r\n\r\n",
        "Two shapes\n\n  # .  \n  . #\nthe bar\n#\t#\n.;.\n",
    ],
)
def test_bitmaps_as_people_type_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert data.read_bitmaps(tmp_path / "a.txt").tolist() == [
        [[1, -1], [-1, 1]],
        [[1, 1], [-1, -1]],
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"#.\n#x\n", "line 2: 'x'"),
        ("a.txt", b"#.\n#\n", "line 2: 1 pixels"),
        ("a.txt", b"#.\n#.\n\n##\n", "line 4: a bitmap of 1 rows"),
        ("a.txt", b"", "no bitmap"),
        ("a.txt", "#.".encode("utf-16"), "UTF-8"),
        ("a.png", b"not an image", "cannot be read as an image"),
        ("a.npy", b"not an array", "not a whole .npy"),
        ("a.idx", idx_bytes(INK)[:-1], "cut short"),
        ("a.idx", idx_bytes(INK)[:6], "cut short"),
        ("a.gz", gzip.compress(idx_bytes(INK))[:-9], "cut short"),
        ("a.gz", gzip.compress(b"text"), "no bitmap"),
        ("a", b"%PDF-1.7", "is a PDF document"),
        ("labels.idx", idx_bytes(INK[0]), "not pictures"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        data.read_pictures(tmp_path / name)


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ValueError, match="plain values"):
        data.read_pictures(tmp_path / "a.npy")


def test_every_file_in_a_folder_is_read_or_named(tmp_path):
    (tmp_path / "cats/more").mkdir(parents=True)
    (tmp_path / "cats/loop").symlink_to(tmp_path)
    image = Image.fromarray(GREY)
    for name in ("cats/a.webp", "cats/more/b.tiff", "loose.png"):
        image.save(tmp_path / name)
    image.save(tmp_path / "cats/no suffix", "PNG")
    image.save(tmp_path / "cats/film.gif", save_all=True, append_images=[Image.fromarray(INK)])
    (tmp_path / "cats/notes.txt").write_text("whiskers")
    with pytest.warns(UserWarning) as caught:
        x, y = data.read_image_classes(tmp_path)
    assert (len(x), set(y)) == (4, {"cats"})
    named = [str(warning.message).split(": ")[1] for warning in caught]
    assert named == ["cats/notes.txt.", "loose.png.", "cats/film.gif."]


def test_parts_of_a_data_set_are_not_taken_for_classes(tmp_path):
    for folder in ("train/cats", "test/cats"):
        (tmp_path / folder).mkdir(parents=True)
        Image.fromarray(GREY).save(tmp_path / folder / "a.png")
    with pytest.raises(ValueError, match=r"not classes; give .*train"):
        data.read_image_classes(tmp_path)


@pytest.mark.parametrize(
    ("inks", "backdrop"),
    [([(0, 255), (160, 255), (0, 100)], 1), ([(255, 255), (100, 255), (255, 100)], 0)],
)
def test_transparent_pictures_share_one_backdrop(tmp_path, inks, backdrop):
    for number, (grey, opacity) in enumerate(inks):
        Image.fromarray(np.dstack([0 * INK + grey, opacity * INK])).save(tmp_path / f"{number}.png")
    for picture, (grey, opacity) in zip(data.read_pictures(tmp_path).grey(), inks, strict=True):
        ink = backdrop + (grey / 255 - backdrop) * opacity / 255
        np.testing.assert_allclose(picture, np.where(INK, ink, backdrop), atol=1e-6)
