"""A fitted model with all that comes before and after it."""

from typing import Any

import jax
import numpy as np

from jnn.core.pytrees import Record
from jnn.data.columns import Columns
from jnn.data.features import TableEncoder
from jnn.data.preparing import Standardizer

_BRIGHT = 32  # no picture on a scale to 1 gets this high, and hardly any set of bytes stays below


class Predictor(Record):
    """A fitted model with its preprocessing and class names, as `jnn train` stores it."""

    fitted: Any
    encoder: TableEncoder | None
    shape: tuple[int, ...]
    """Of one example, after the encoder."""
    standardizer: Standardizer
    flatten: bool
    target: str
    classes: np.ndarray | None
    target_standardizer: Standardizer | None
    pixel_range: tuple[float, float] | None = None
    """Black and white in the training images. Without it they are 0 and 1."""
    backdrop: float | None = None
    """The grey that showed through their transparent pixels."""

    def inputs(self, x: Columns | np.ndarray) -> np.ndarray:
        """What the model itself is given. A missing number becomes its column's training mean."""
        if isinstance(x, Columns):
            if self.encoder is None:
                raise ValueError("this model was trained on arrays or images, not on a table")
            x = self.encoder(x)
        x = x[..., None] if (*x.shape[1:], 1) == self.shape else x
        if x.shape[1:] != self.shape:
            raise ValueError(f"the model takes examples of shape {self.shape}, not {x.shape[1:]}")
        x = self.standardizer(x)
        if self.encoder is not None:
            x[np.isnan(x)] = 0
        return x.reshape(len(x), *([-1] if self.flatten else self.shape))

    def predict(self, x: Columns | np.ndarray) -> np.ndarray:
        """The original class names, or values in the target's own units."""
        outputs = np.asarray(self.fitted.predict(self.inputs(x)))
        if self.classes is not None:
            # As objects, so that one long name does not widen every row.
            return self.classes.astype(object)[outputs.argmax(1) if outputs.ndim == 2 else outputs]
        assert self.target_standardizer is not None
        return self.target_standardizer.undo(outputs.ravel())

    def probabilities(self, x: Columns | np.ndarray) -> np.ndarray:
        """(examples, classes), from a network or from logistic regression."""
        if self.classes is not None:
            if hasattr(self.fitted, "probabilities"):
                return np.asarray(self.fitted.probabilities(self.inputs(x)))
            if (logits := self.fitted.predict(self.inputs(x))).ndim == 2:
                return np.asarray(jax.nn.softmax(logits))
        raise ValueError("only networks that classify and --model logistic give probabilities")

    def from_image_files(self, images: np.ndarray) -> np.ndarray:
        """Images from 0 to 1, on the scale of the training images."""
        black, white = self.pixel_range or (0, 1)
        return black + (white - black) * images

    def from_array(self, images: np.ndarray) -> np.ndarray:
        """Images as they are, unless one of array and model runs to 1 and the other to 255."""
        if self.pixel_range is None:
            return images / np.float32(255) if images.dtype == np.uint8 else images
        own = pixel_range(images)
        is_dark = own == (0, 1) and not (images % 1).any()  # as bytes of 0 and 1 would be
        if own == (0, 255) and self.pixel_range[1] == 1:
            return self.from_image_files(images / np.float32(255))
        if own == (0, 1) and self.pixel_range == (0, 255) and not is_dark:
            return self.from_image_files(images)
        return images


def pixel_range(images: np.ndarray) -> tuple[float, float]:
    """Black and white: the usual range that the pixels fit, or else their own extremes."""
    least, most = float(images.min()), float(images.max())
    if least >= -1 and most <= 1:
        return (0, 1) if least >= 0 else (-1, 1)
    if least >= 0 and most <= 255 and (most > _BRIGHT or images.dtype == np.uint8):
        return 0, 255
    return (0, 65535) if images.dtype == np.uint16 else (least, most)
