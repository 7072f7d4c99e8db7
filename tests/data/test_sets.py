import gzip
import hashlib
import http.server
import threading
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from jnn import data
from jnn.data import downloads
from tests.data.test_pictures import idx_bytes

IMAGES, LABELS = np.arange(3 * 784).reshape(3, 28, 28).astype(np.uint8), np.uint8([7, 0, 2])


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that stands in for MNIST's address, on a loopback server."""
    folder, sums = tmp_path / "served", []
    folder.mkdir()
    for name, array in (("images-idx3", IMAGES), ("labels-idx1", LABELS)):
        content = gzip.compress(idx_bytes(array))
        (folder / f"t10k-{name}-ubyte.gz").write_bytes(content)
        sums.append(hashlib.md5(content).hexdigest())
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(downloads.SOURCES, "mnist", (address, {"test": sums}))
        monkeypatch.setenv("JNN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_download_is_cached_and_equals_the_folder(served):
    results = [data.mnist("test", served), data.mnist("test")]
    for file in served.iterdir():
        file.unlink()
    for x, y in [*results, data.mnist("test")]:
        np.testing.assert_allclose(x, IMAGES[..., None] / 255, rtol=1e-6)
        assert y.tolist() == [7, 0, 2]


def test_a_download_with_another_checksum_is_not_kept(served, tmp_path):
    (served / "t10k-images-idx3-ubyte.gz").write_bytes(b"something else")
    with pytest.raises(OSError, match="MD5"):
        data.mnist("test")
    assert not list((tmp_path / "cache").rglob("*.gz"))


def test_libsvm_equals_scikit_learns_reading(outside_data):
    path = outside_data / "libsvm" / "heart_scale"
    (x, y), (sparse, labels) = data.read_libsvm(path), load_svmlight_file(path)
    np.testing.assert_array_equal(x, sparse.toarray())
    np.testing.assert_array_equal(y, labels)


def test_libsvm_across_blocks_of_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("jnn.data.libsvm._CHARACTERS_AT_ONCE", 100)
    rng, path = np.random.default_rng(0), tmp_path / "file"
    x = rng.normal(size=(50, 6)) * (rng.random((50, 6)) < 0.4) * np.logspace(-200, 200, 6)
    rows = [[f"{j + 1}:{row[j]:+.17g}" for j in rng.permutation(6) if row[j]] for row in x]
    text = "# comment\n" * 30 + "".join(f"{i} {'  '.join(r)}\n\n" for i, r in enumerate(rows))
    path.write_text(text)
    found, labels = data.read_libsvm(path)
    assert (found.tolist(), labels.tolist()) == (x.tolist(), list(range(50)))
    for line, message in [
        ("1 3:1 1:1 3:2", "twice"),
        ("1,2 1:1", "label '1,2'"),
        ("1 0:1", "from 1"),
    ]:
        path.write_text(f"{text}{line}\n{text}")
        with pytest.raises(ValueError, match=f"line 131 .*{message}"):
            data.read_libsvm(path)


@pytest.mark.parametrize("shape", [(70_000,), (9000, 3, 5), (100, 2000)])
def test_standardizer_merges_its_blocks_exactly(shape):
    x = np.random.default_rng(0).normal(size=shape).cumsum(0) + 1e9
    found, axes = data.standardizer(x), tuple(range(max(1, x.ndim - 1)))
    np.testing.assert_allclose(found.mean - 1e9, (x - 1e9).mean(axes), atol=1e-6, strict=True)
    np.testing.assert_allclose(found.scale, (x - 1e9).std(axes), rtol=1e-11, strict=True)
    x.flat[-1] = np.nan
    with pytest.raises(ValueError, match=rf"NaN or infinity, first at index \({len(x) - 1},"):
        data.standardizer(x)


def test_libsvm_by_example(tmp_path):
    path = tmp_path / "file"
    path.write_text("# a comment\n+1 3:2.5 1:-1\r\n\n-1\n2\tqid:4\t2:1e1 # more\n")
    x, y = data.read_libsvm(path, features=4)
    assert (x.tolist(), y.tolist()) == ([[-1, 0, 2.5, 0], [0] * 4, [0, 10, 0, 0]], [1, -1, 2])
    for text, message in [
        ("1 1:1\n1 0:1", "line 2.*from 1"),
        ("1 2", "line 1"),
        ("1 2:3:4 5", "line 1"),
        ("1 1.5:2", "whole index"),
        ("1 2:x", "line 1.*x"),
        ("1 2:1 02:3", "twice"),
        ("1 9999999999:1", "limit"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            data.read_libsvm(path)


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=6).filter(lambda s: sum(s) > 20),
    st.floats(0.1, 0.5),
)
def test_a_split_parts_the_rows_and_gives_each_class_its_share(sizes, share):
    y = np.repeat(list("abcdef"[: len(sizes)]), sizes)
    (kept, kept_y), (held, held_y) = data.split(np.arange(len(y)), y, share)
    assert sorted([*kept, *held]) == list(range(len(y)))
    assert (y[kept] == kept_y).all()
    assert (y[held] == held_y).all()
    assert set(kept_y) == set(y)
    for label, size in zip("abcdef", sizes, strict=False):
        assert abs((held_y == label).sum() - share * size) <= 1


def test_standardising_uses_the_training_part_and_spares_constants():
    scale = data.standardizer([[1, 0.1], [3, 0.1], [1, 0.1], [3, 0.1]])
    np.testing.assert_allclose(scale([[6, 1.1]]), [[4, 1]])


def test_synthetic_tasks():
    assert data.xor()[1].tolist() == [0, 1, 1, 0]
    x, y = data.parity(5)
    assert y.tolist() == [bin(number).count("1") % 2 for number in range(32)]
    x, y = data.symmetry()
    assert (len(np.unique(x, axis=0)), y.sum()) == (64, 8)
    x, y = data.spirals(noise=0)
    np.testing.assert_allclose(np.hypot(*x.T), np.linspace(0.1, 1, 400), rtol=1e-5)
