"""Reading the DATA argument of `jnn predict`, in the same way as the training data."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jnn import data
from jnn.cli.options import TableOptions, require_unused
from jnn.cli.training_data import examples, x_and_y
from jnn.data import files, tables
from jnn.data.arrays import read_array
from jnn.data.features import TableEncoder
from jnn.data.files import File
from jnn.data.images import is_image, read_images, readable
from jnn.data.pictures import with_channels


class Unlabelled(NamedTuple):
    x: data.Columns | np.ndarray
    names: list[str] | None = None
    notes: tuple[str, ...] = ()


def read_unlabelled(path: Path, model: data.Predictor, options: TableOptions) -> Unlabelled:
    file = None if path.is_dir() else File(path)
    holds_images = file is None or (file.kind == files.TEXT and is_image(file))
    if file and file.kind in tables.KINDS and not holds_images:
        if model.encoder is None:
            raise ValueError("this model was trained on arrays or images, not on a table")
        table = _table(file, model.encoder, model.target, options)
        return Unlabelled(table, None, (*table.notes, *model.encoder.unseen(table)))
    require_unused("tables", **options._asdict())
    if file is None or holds_images:
        return _images(file or path, model)
    if file.kind == files.LIBSVM:
        return Unlabelled(examples(file, data.read_libsvm(file, model.shape[0])[0]))
    file.require("a table, an array or an image", files.NPZ, files.NPY, files.IDX)
    x = examples(file, x_and_y(file, None)[0] if file.kind == files.NPZ else read_array(file))
    if x.ndim == 4:
        return Unlabelled(model.from_array(x))
    has_labels_too = file.kind != files.NPZ and x.shape[1:] == (model.shape[0] + 1,)
    return Unlabelled(x[:, :-1] if has_labels_too else x)


def _table(file: File, encoder: TableEncoder, target: str, options: TableOptions) -> data.Columns:
    reading = options.for_reading()
    reading["missing"] = (*encoder.missing, *(options.missing or ()))
    if encoder.has_header is False and options.header is None and file.kind != files.PARQUET:
        reading["header"] = False
    expected = list(encoder.categories) if encoder.has_header else []
    table = data.read_table(file, **reading, expected=expected)
    if encoder.has_decimal_commas:  # then 1.200 is ambiguous
        table = dataclasses.replace(table, usual_decimal=None)
    by_position = encoder.has_header is False or options.header is False
    if not (by_position and encoder.columns):
        return table

    # Without a header, the number of columns decides which of the training columns they are.
    features = [name for name in encoder.columns if name != target]
    layouts = {len(names): names for names in (encoder.categories, features, encoder.columns)}
    if len(table.cells) not in layouts:
        raise ValueError(
            f"{file} has {len(table.cells)} columns without names; give the training file's "
            f"{len(encoder.columns)}, or those without the target"
        )
    cells = dict(zip(layouts[len(table.cells)], table.cells.values(), strict=True))
    return dataclasses.replace(table, cells=cells)


def _images(source: Path | File, model: data.Predictor) -> Unlabelled:
    if len(model.shape) != 3:
        raise ValueError("this model was not trained on images")
    height, width, channels = model.shape
    found = read_images(source, (width, height), backdrop=model.backdrop)
    x = model.from_image_files(with_channels(found.values, channels))
    return Unlabelled(x, list(map(readable, found.names)), tuple(found.notes))
