"""Reading the DATA argument of `jnn train`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn import data
from jnn.cli.options import MOST_PIXELS, TableOptions, require_unused, suggesting_resize
from jnn.core.checks import real_array, require_finite
from jnn.data import files, tables
from jnn.data.arrays import read_array
from jnn.data.cells import column_key, normalize_text
from jnn.data.downloads import FASHION_CLASSES, SOURCES, by_name
from jnn.data.files import File
from jnn.data.images import Size, is_image, read_classes
from jnn.data.roles import Role, labels_of, roles_of

_SYNTHETIC: dict[str, Callable[[], tuple[np.ndarray, np.ndarray]]] = {
    "blobs": data.blobs,
    "spirals": data.spirals,
}
_MOST_NUMBERED_CLASSES = 20
_NAMES_OF_LABELS = ("label", "class")


class Request(NamedTuple):
    """The options of `jnn train` that concern the data."""

    target: str | None
    classify: bool | None
    drop: list[str]
    keep: list[str]
    categorical: list[str]
    table: TableOptions
    folder: Path | None
    size: Size | None


class Labelled(NamedTuple):
    """The examples and their targets."""

    x: np.ndarray | data.Columns
    y: np.ndarray
    """Each example's class index, or its regression target. NaN if it has none."""
    classes: np.ndarray | None
    target: str = "label"
    roles: tuple[Role, ...] = ()
    notes: tuple[str, ...] = ()
    test: tuple[np.ndarray, np.ndarray] | None = None
    """A standard test set, if the data has one."""
    backdrop: float | None = None


def read_labelled(source: str, request: Request) -> Labelled:
    path = Path(source)
    is_named = source in SOURCES and bool(request.folder or not path.exists())
    is_synthetic = source in _SYNTHETIC and not path.exists()
    file = None if is_named or is_synthetic or path.is_dir() else File(path)
    is_standard = is_named or any(path.glob("train-images?idx3-ubyte*"))
    if file and file.kind == files.TEXT and is_image(file):
        raise ValueError(f"{file} is one image; give a folder that holds a folder for each class")
    if not is_named:
        require_unused("mnist and fashion-mnist", folder=request.folder)
    if is_standard or not path.is_dir():
        require_unused("folders of images", size=request.size)
    if file and file.kind in tables.KINDS and path.suffix.lower() not in (".npy", ".npz"):
        return _from_table(file, request)

    columns = {"drop": request.drop, "keep": request.keep, "categorical": request.categorical}
    require_unused("tables", **columns, **request.table._asdict())
    if file:
        return _from_arrays(*_arrays(file, request.target), request.classify)
    require_unused("tables and arrays", target=request.target)
    if is_synthetic:
        return _from_arrays(*_SYNTHETIC[source](), request.classify)
    if request.classify is False:
        raise ValueError(f"{source} holds classes of images, which cannot be regressed on")
    if is_standard:
        return _standard(source, request.folder) if is_named else _standard("mnist", path)
    with suggesting_resize():
        images, labels = read_classes(path, request.size, MOST_PIXELS)
    found = _from_arrays(images.values, labels, classify=True)
    return found._replace(notes=tuple(images.notes), backdrop=images.backdrop)


def _standard(name: str, folder: Path | None) -> Labelled:
    (x, y), test = (by_name(name, part, folder) for part in ("train", "test"))
    count = max(y.max(), test[1].max()) + 1
    names = np.array(FASHION_CLASSES if name == "fashion-mnist" else range(count), str)
    return Labelled(x, y, names, test=test)


def _from_table(file: File, request: Request) -> Labelled:
    table = data.read_table(file, **request.table.for_reading())
    dropped = set(map(table.find, request.drop))
    usable = (n for n in reversed(table.names) if n not in dropped and not table.is_empty(n))
    target = table.find(request.target or next(usable, table.names[-1]))
    as_spelled = target in map(table.find, request.categorical)
    holds_numbers = not as_spelled and table.holds_numbers(target)
    classify = request.classify
    if classify is None and holds_numbers:
        # Among many whole numbers, only the column's name can tell classes from scores.
        classify = _are_classes(table.numbers(target), column_key(target) in _NAMES_OF_LABELS)

    if classify is False:
        if as_spelled or not holds_numbers:
            raise ValueError(f"{target!r} holds text, which cannot be regressed on")
        classes, y = None, table.numbers(target)
    else:
        classes, y = _numbered(labels_of(table, target, as_spelled), target)
    if np.isnan(y).all():
        raise ValueError(f"{file} has no value in the column {target!r}")

    roles = roles_of(table, target, request.drop, request.keep, request.categorical)
    if (
        classes is None
        and len(roles) == 2
        and table.holds_numbers(other := table.names[table.names[0] == target])
    ):
        # In a table of x and y, x is no identifier even if it counts up.
        roles = roles_of(table, target, request.drop, {other} - dropped, request.categorical)
    if not any(role.role in ("number", "category") for role in roles):
        unused = [role for role in roles if role.role == "left out"][:1]
        advice = "".join(
            f"; {r.name!r} is left out ({r.detail}) unless you --keep it" for r in unused
        )
        raise ValueError(f"{file} has no column to learn {target!r} from{advice}")
    notes = list(table.notes)
    if request.target is None and column_key(target) not in (*_NAMES_OF_LABELS, "target"):
        likely = [name for name in table.names if column_key(name) in (*_NAMES_OF_LABELS, "target")]
        notes += [f"The target is the last column; for {name!r}, give --target." for name in likely]
    return Labelled(table, y, classes, target, tuple(roles), tuple(notes))


def _from_arrays(x: np.ndarray, y: np.ndarray, classify: bool | None) -> Labelled:
    if y.dtype.kind in "fiu":
        require_finite("the target", y)
        if classify is None:
            classify = _are_classes(y, many=True)
            if classify and x.ndim == 2 and not _are_classes(y, many=False):
                raise ValueError(
                    f"the target's whole numbers from {y.min():g} to {y.max():g} may be classes "
                    "or scores; give --task classify or --task regress"
                )
        if not classify:
            return Labelled(x, y.astype(float), None)
    elif classify is False:
        raise ValueError("the target holds text, which cannot be regressed on")
    values, places = np.unique(y, return_inverse=True)
    names = [
        f"{v:.15g}" if isinstance(v, float) else normalize_text(str(v))
        for v in values.astype(str if y.dtype.kind == "S" else y.dtype).tolist()
    ]
    classes, numbers = _numbered(np.array(names, object)[places], "label")
    return Labelled(x, numbers, classes)


def _are_classes(y: np.ndarray, many: bool) -> bool:
    """Whether `y` holds a few distinct integers or, with `many`, any run of them from 0 or 1."""
    y = y[~np.isnan(y)]
    values = np.unique(y)
    if not len(y) or (values % 1).any() or 2 * len(values) > len(y):
        return False
    counts_up = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
    return len(values) <= _MOST_NUMBERED_CLASSES or (many and counts_up)


def _numbered(labels: np.ndarray, target: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted class names, and each example's class index, or NaN if it has none."""
    names = sorted(set(labels.tolist()) - {""})
    with contextlib.suppress(ValueError):  # numbers sort by value, and words alphabetically
        names = sorted(names, key=float)
    rows = np.count_nonzero(labels != "")
    if len(names) < 2 or 2 * len(names) > rows:
        raise ValueError(
            f"{target!r} has {len(names):,} different values in {rows:,} rows, "
            "which do not make classes; choose another column with --target"
        )
    place = {"": np.nan} | {name: number for number, name in enumerate(names)}
    return np.array(names), np.array([place[label] for label in labels.tolist()], float)


def _arrays(file: File, target: str | None) -> tuple[np.ndarray, np.ndarray]:
    y: np.ndarray | None
    if file.kind == files.LIBSVM:
        require_unused("tables and arrays", target=target)
        x, y = data.read_libsvm(file)
    elif file.kind == files.NPZ or file.path.suffix.lower() == ".npz":
        x, y = x_and_y(file, target)
    else:
        file.require("a table, an array or a LIBSVM file", files.NPY, files.IDX, files.TEXT)
        x, y = _array_with_labels(file, target)
    x = examples(file, x)
    if y is None or y.size != len(x):
        found = "none" if y is None else y.shape
        raise ValueError(f"{file} has {len(x):,} examples, which need one label each, not {found}")
    return x, y.ravel()


def x_and_y(file: File, target: str | None) -> tuple[np.ndarray, np.ndarray | None]:
    arrays = {name.lower(): array for name, array in data.read_npz(file).items()}
    if "x" not in arrays:
        raise ValueError(f"{file} must hold arrays named x and y, not {', '.join(arrays)}")
    return arrays["x"], arrays.get((target or "y").lower())


def _array_with_labels(file: File, target: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Takes labels from the file `target`, a matching IDX file, or the matrix's last column."""
    x, path = read_array(file), file.path
    twin = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if target or (twin != path and twin.exists()):
        return x, read_array(target or twin)
    if x.ndim != 2 or x.shape[1] < 2:
        raise ValueError(f"{file} holds no labels; name their file with --target")
    return x[:, :-1], x[:, -1]


def examples(file: File, x: np.ndarray) -> np.ndarray:
    """Validates `x`, and gives it the shape (n, features) or (n, height, width, channels)."""
    x = np.asarray(real_array(str(file), x))
    require_finite(str(file), x)
    if x.ndim not in (1, 2, 3, 4) or not x.size:
        raise ValueError(f"{file} holds an array of shape {x.shape}, not vectors or images")
    return x[..., None] if x.ndim in (1, 3) else x
