"""Reading, making and preparing data. Everything comes back as NumPy arrays."""

from jnn.data.arrays import read_idx, read_npy, read_npz
from jnn.data.bitmaps import digits, read_bitmaps
from jnn.data.columns import Columns
from jnn.data.downloads import fashion_mnist, mnist
from jnn.data.graphs import read_graph
from jnn.data.images import read_image_classes
from jnn.data.libsvm import read_libsvm
from jnn.data.pictures import Pictures, read_pictures
from jnn.data.predictor import Predictor
from jnn.data.preparing import Standardizer, split, standardizer
from jnn.data.synthetic import blobs, parity, spirals, symmetry, xor
from jnn.data.tables import read_table

__all__ = [
    "Columns",
    "Pictures",
    "Predictor",
    "Standardizer",
    "blobs",
    "digits",
    "fashion_mnist",
    "mnist",
    "parity",
    "read_bitmaps",
    "read_graph",
    "read_idx",
    "read_image_classes",
    "read_libsvm",
    "read_npy",
    "read_npz",
    "read_pictures",
    "read_table",
    "spirals",
    "split",
    "standardizer",
    "symmetry",
    "xor",
]
