"""What `jnn train` and `jnn predict` accept as DATA."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jnn import data
from jnn.core.checks import real_array, require_finite
from jnn.data.arrays import is_idx
from jnn.data.delimited import Columns
from jnn.data.downloads import FASHION_CLASSES, SOURCES, by_name
from jnn.data.features import Predictor, TableEncoder, identifies_rows, table_encoder
from jnn.data.images import SUFFIXES, MixedSizesError, Size, visible
from jnn.data.text import opened

_MADE: dict[str, Any] = {"blobs": data.blobs, "spirals": data.spirals}


class Labelled(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Numbers, or text."""
    target: str = "label"
    spelled: np.ndarray | None = None
    """`y` as the file spells it."""
    encoder: TableEncoder | None = None
    ignored: tuple[str, ...] = ()
    test: tuple[np.ndarray, np.ndarray] | None = None
    """A standard test set, if the data has one."""


def labelled(
    source: str, target: str | None, drop: list[str], folder: Path | None, size: Size | None
) -> Labelled:
    path = Path(source)
    y: np.ndarray | None
    if source in SOURCES and (folder or not path.exists()):
        return _standard(source, folder)
    if source in _MADE and not path.exists():
        return Labelled(*_MADE[source]())
    match _kind(path):
        case "folder" if any(path.glob("train-images?idx3-ubyte*")):
            return _standard("mnist", path)
        case "folder":
            try:
                return Labelled(*data.read_image_classes(path, size))
            except MixedSizesError as error:
                raise ValueError(f"{error}; resize them all with --size") from error
        case "table":
            return _from_table(path, target, drop)
        case "libsvm":
            x, y = data.read_libsvm(path)
        case ".npz":
            x, y = _x_and_y(path, target)
        case _:
            x, y = _array_with_labels(path, target)
    if y is None or y.size != len(x):
        found = "none" if y is None else y.shape
        raise ValueError(f"{path} has {len(x):,} examples, which need one label each, not {found}")
    return Labelled(_examples(path, x), y.ravel())


def unlabelled(path: Path, model: Predictor) -> tuple[Columns | np.ndarray, list[str] | None]:
    """The examples, and their names if they have any."""
    match _kind(path):
        case "table":
            return data.read_table(path, model.encoder.text_columns if model.encoder else ()), None
        case "libsvm":
            return data.read_libsvm(path, model.shape[0])[0], None
        case ".npz":
            return _examples(path, _x_and_y(path, None)[0]), None
        case "folder" | "image":
            return _images(path, model.shape)
    x = _examples(path, _read_array(path))
    has_labels_too = len(model.shape) == 1 and x.shape[1:] == (model.shape[0] + 1,)
    return x[:, :-1] if has_labels_too else x, None


def _kind(path: Path) -> str:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir() or suffix in SUFFIXES:
        return "folder" if path.is_dir() else "image"
    if suffix in (".npy", ".npz") or is_idx(path):
        return suffix if suffix == ".npz" else "array"
    with opened(path) as file:
        is_sparse = re.search(r"^\s*[-+\d.eE]+(\s+\w+:[-+\d.eE]+)+\s*(#|$)", file.read(2**16), re.M)
    return "libsvm" if is_sparse and suffix not in (".csv", ".tsv") else "table"


def _standard(name: str, folder: Path | None) -> Labelled:
    (x, y), (test_x, test_y) = (by_name(name, part, folder) for part in ("train", "test"))
    names = np.array(FASHION_CLASSES if name == "fashion-mnist" else range(max(y) + 1), str)
    return Labelled(x, names[y], test=(test_x, names[test_y]))


def _from_table(path: Path, target: str | None, drop: list[str]) -> Labelled:
    table = data.read_table(path)
    filled = [name for name in table.names if not table.is_empty(name)]
    usual = [name for name in filled if name.lower() in ("label", "class", "target")]
    target = table.find(target or (usual[0] if len(usual) == 1 else filled[-1]))
    names = [name for name in filled if name not in [target, *map(table.find, drop)]]
    ignored = tuple(name for name in names if identifies_rows(table, name))
    if len(ignored) == len(names):
        raise ValueError(f"{path} has no column to learn {target!r} from")
    encoder = table_encoder(table, [name for name in names if name not in ignored])
    spelled = data.read_table(path, [target]).text(target)
    try:
        y = table[target]
    except ValueError:  # labels such as 1, 2 and 3+
        if (
            len(np.unique(spelled)) > 20
            or np.isin(np.char.lower(spelled), ["na", "nan", "?", "n/a"]).any()
        ):
            raise
        y = spelled
    return Labelled(encoder(table), y, target, spelled, encoder, ignored)


def _x_and_y(path: Path, target: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    arrays = {name.lower(): array for name, array in data.read_npz(path).items()}
    if "x" not in arrays:
        raise ValueError(f"{path} must hold arrays named x and y, not {', '.join(arrays)}")
    return arrays["x"], arrays.get((target or "y").lower())


def _array_with_labels(path: Path, target: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Labels from the file `target`, from an IDX file's twin, or from a matrix's last column."""
    x, twin = (
        _read_array(path),
        path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1")),
    )
    if target or (twin != path and twin.exists()):
        return x, _read_array(Path(target or twin))
    if x.ndim != 2 or x.shape[1] < 2:
        raise ValueError(f"{path} holds no labels; name their file with --target")
    return x[:, :-1], x[:, -1]


def _read_array(path: Path) -> np.ndarray:
    return data.read_npy(path) if path.suffix.lower() == ".npy" else data.read_idx(path)


def _examples(path: Path, x: Any) -> np.ndarray:
    """Vectors, or images with channels and, if they are bytes, from 0 to 1 as image files are."""
    x = real_array(str(path), x)
    require_finite(str(path), x)
    if x.ndim not in (1, 2, 3, 4) or not x.size:
        raise ValueError(f"{path} holds an array of shape {x.shape}, not vectors or images")
    x = x[..., None] if x.ndim in (1, 3) else x
    return x / np.float32(255) if x.ndim == 4 and x.dtype == np.uint8 else x


def _images(path: Path, shape: tuple[int, ...]) -> tuple[np.ndarray, list[str]]:
    if len(shape) != 3:
        raise ValueError("this model was not trained on images")
    inner = [each for each in visible(path) if each.is_dir()] if path.is_dir() else []
    found = [data.read_pictures(each, (shape[1], shape[0])) for each in inner or [path]]
    names = [
        f"{folder.name}/{name}" if inner else name
        for folder, pictures in zip(inner or [path], found, strict=True)
        for name in pictures.names
    ]
    parts = (pictures.grey()[..., None] if shape[2] == 1 else pictures.values for pictures in found)
    return np.concatenate([np.broadcast_to(part, (len(part), *shape)) for part in parts]), names
