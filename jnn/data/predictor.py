"""A fitted model together with its preprocessing and postprocessing."""

from typing import Protocol

import jax
import numpy as np

from jnn.core.arrays import AnyArray
from jnn.core.pytrees import Record
from jnn.data.columns import Columns
from jnn.data.features import TableEncoder
from jnn.data.preprocessing import Standardizer

# Pixels above this imply a range of 0 to 255. Almost every set of 8-bit images exceeds it.
_BRIGHT = 32


class FittedModel(Protocol):
    """Anything that predicts from a batch of examples, such as a `Run` or a classic learner."""

    def predict(self, x: np.ndarray, /) -> AnyArray:
        """Returns class indices or values, of shape (n,), or outputs of shape (n, outputs)."""
        ...


class Predictor(Record):
    """A fitted model with its preprocessing and class names.

    `jnn train` saves one, and `jnn.load` reads it. The example builds one by hand.

    >>> import jnn
    >>> x = np.array([[1.0], [2.0], [8.0], [9.0]])
    >>> scale = jnn.data.standardizer(x)
    >>> predictor = Predictor(
    ...     jnn.classic.logistic_regression(scale(x), [0, 0, 1, 1]),
    ...     encoder=None, shape=(1,), standardizer=scale, flatten=True, target="size",
    ...     classes=np.array(["small", "large"]), target_standardizer=None,
    ... )
    >>> predictor.inputs(np.array([[5.0]])).tolist()
    [[0.0]]
    >>> predictor.predict(x[1:3]).tolist(), predictor.probabilities(x).shape
    (['small', 'large'], (4, 2))
    >>> white = np.full((1, 1, 1, 1), 255, np.uint8)
    >>> predictor.from_array(white).item(), predictor.from_image_files(white / 255).item()
    (1.0, 1.0)
    """

    fitted: FittedModel
    """The `Run` or classic learner."""
    encoder: TableEncoder | None
    """Turns a table into features. None if the model was trained on arrays or images."""
    shape: tuple[int, ...]
    """The shape of one example, after encoding."""
    standardizer: Standardizer
    """Fitted on the training inputs."""
    flatten: bool
    """Whether each example is flattened to a vector."""
    target: str
    """The name of the target."""
    classes: np.ndarray | None
    """(classes,): the class names. None for regression."""
    target_standardizer: Standardizer | None
    """Fitted on the training targets. None for classification."""
    pixel_range: tuple[float, float] | None = None
    """The values of black and white in the training images. None means 0 and 1."""
    backdrop: float | None = None
    """The grey level that transparent pixels were composited on in training."""

    def inputs(self, x: Columns | np.ndarray) -> np.ndarray:
        """Encodes and standardises examples. A missing number in a table gets the training mean.

        Args:
            x: A table, or an array of shape (n, *shape), in the original units.

        Returns:
            The model's input, of shape (n, features) if `flatten` is set, or else (n, *shape).
        """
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
        """Predicts a class or a value for each example.

        Args:
            x: A table, or an array of shape (n, *shape), in the original units.

        Returns:
            An array of shape (n,): class names, or values in the target's original units.
        """
        outputs = np.asarray(self.fitted.predict(self.inputs(x)))
        if self.classes is not None:
            # An object array, because NumPy would pad every name to the longest.
            return self.classes.astype(object)[outputs.argmax(1) if outputs.ndim == 2 else outputs]
        assert self.target_standardizer is not None
        return self.target_standardizer.undo(outputs.ravel())

    def probabilities(self, x: Columns | np.ndarray) -> np.ndarray:
        """Predicts class probabilities. Only networks and logistic regression have them.

        Args:
            x: A table, or an array of shape (n, *shape), in the original units.

        Returns:
            An array of shape (n, classes), with its columns in the order of `classes`.
        """
        if self.classes is not None:
            if hasattr(self.fitted, "probabilities"):
                return np.asarray(self.fitted.probabilities(self.inputs(x)))
            if (logits := self.fitted.predict(self.inputs(x))).ndim == 2:
                return np.asarray(jax.nn.softmax(logits))
        raise ValueError("only networks that classify and --model logistic give probabilities")

    def from_image_files(self, images: np.ndarray) -> np.ndarray:
        """Rescales images that were read from image files to the training pixel range.

        Args:
            images: Values from 0 to 1, of shape (n, height, width, channels).

        Returns:
            black + (white − black) · images, where `(black, white)` is `pixel_range`.
        """
        black, white = self.pixel_range or (0, 1)
        return black + (white - black) * images

    def from_array(self, images: np.ndarray) -> np.ndarray:
        """Rescales images that run to 255 for a model trained on a range up to 1, or the reverse.

        Args:
            images: An array of shape (n, height, width, channels), whose range is inferred.

        Returns:
            An array of the same shape. In any other case the values are unchanged.
        """
        if self.pixel_range is None:
            return images / np.float32(255) if images.dtype == np.uint8 else images
        given = pixel_range(images)
        is_dark = given == (0, 1) and not (images % 1).any()  # could be very dark 8-bit images
        if given == (0, 255) and self.pixel_range[1] == 1:
            return self.from_image_files(images / np.float32(255))
        if given == (0, 1) and self.pixel_range == (0, 255) and not is_dark:
            return self.from_image_files(images)
        return images


def pixel_range(images: np.ndarray) -> tuple[float, float]:
    """Infers (black, white): a standard range that fits the pixels, or else their extremes."""
    least, most = float(images.min()), float(images.max())
    if least >= -1 and most <= 1:
        return (0, 1) if least >= 0 else (-1, 1)
    if least >= 0 and most <= 255 and (most > _BRIGHT or images.dtype == np.uint8):
        return 0, 255
    return (0, 65535) if images.dtype == np.uint16 else (least, most)
