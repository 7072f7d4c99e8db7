"""Image files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
Size = tuple[int, int]
"""Width and height."""


class MixedSizesError(ValueError):
    """Images that must be resized before they can be stacked."""


def visible(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files, in a file manager's order: 2.png before 10.png."""

    def natural(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)]

    return sorted((p for p in sorted(folder.iterdir()) if not p.name.startswith(".")), key=natural)


def images_in(folder: Path) -> list[Path]:
    paths = [path for path in visible(folder) if path.suffix.lower() in SUFFIXES and path.is_file()]
    if not paths:
        raise ValueError(f"{folder} holds no PNG, JPEG or BMP image")
    return paths


def read_images(paths: Sequence[Path], size: Size | None = None) -> np.ndarray:
    """(images, height, width, channels) from 0 to 1: one channel if all are grey, or else three."""
    images: list[np.ndarray] = []
    for path in paths:
        image = _read_image(path)
        images.append(image if size is None else resized(image, size))
        if (shape := images[-1].shape[:2]) != (first := images[0].shape[:2]):
            raise MixedSizesError(
                f"{path} is {shape[1]}x{shape[0]}, but {paths[0].name} is {first[1]}x{first[0]}"
            )
    return np.stack(np.broadcast_arrays(*images))


def read_image_classes(
    folder: str | Path, size: Size | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The images in each subfolder, as `read_images` gives them, and that subfolder's name."""
    classes = [path for path in visible(Path(folder)) if path.is_dir() and path.name != "__MACOSX"]
    if not classes:
        raise ValueError(f"{folder} must hold a folder of images for each class")
    paths = [path for each in classes for path in images_in(each)]
    return read_images(paths, size), np.array([path.parent.name for path in paths])


def resized(image: np.ndarray, size: Size) -> np.ndarray:
    channels = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, 2, 0))
    return np.dstack([np.asarray(plane.resize(size, Image.Resampling.BOX)) for plane in channels])


def _read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path, formats=["PNG", "JPEG", "BMP"]) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip to 8
        return np.asarray(image, np.float32)[..., None] / 65535
    colours, opacity = np.split(np.asarray(image.convert("RGBA"), np.float32) / 255, [3], axis=2)
    if (opacity < 1).any():
        # The backdrop is white, unless the whole drawing is light and would vanish on it.
        backdrop = float((colours.mean(2)[opacity[..., 0] > 0.5] < 0.5).any())
        colours = colours * opacity + backdrop * (1 - opacity)
    return colours[..., :1] if (colours == colours[..., :1]).all() else colours
