import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import jnn
from jnn import hopfield
from tests.layers.cases import LAYERS
from tests.storage.cases import CUES, PATTERNS, own_rule


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "new folder" / "file.safetensors"

    def through_a_file(value, **options):
        jnn.save(path, value)
        return jnn.load(path, **options)

    return through_a_file


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        plain, lambda s: st.lists(s) | st.tuples(s, s) | st.dictionaries(plain, s), max_leaves=8
    )
)
def test_plain_values_come_back_as_they_were(reloaded, value):
    assert repr(reloaded(value)) == repr(value)


def test_arrays_keep_their_values_order_and_type(reloaded):
    table = np.arange(6.0).reshape(2, 3) / 7
    arrays = {
        "a/b": table.T,
        "a": {"b": table[:, ::2]},
        "c": np.array(["x", "ü"]),
        "d": np.zeros((0, 2), bool),
    }
    arrays |= {"e": jnp.asarray(table, jnp.bfloat16), "f": np.array(3), "g": table.astype(">f4")}
    for found, given_ in zip(*map(jax.tree.leaves, (reloaded(arrays), arrays)), strict=True):
        assert (type(found), found.dtype.name, found.tolist()) == (
            type(given_),
            given_.dtype.name,
            given_.tolist(),
        )


def test_every_layer_comes_back_equal(reloaded):
    layers = [layer for layer, *_ in LAYERS]
    assert reloaded(layers) == layers


def test_a_users_code_must_be_handed_in(reloaded):
    class Dense(jnn.Layer):
        gain: float

    assert reloaded(Dense(2), types=[Dense]) == Dense(2)
    with pytest.raises(ValueError, match=r"types=\[Dense\]"):
        reloaded(Dense(2))
    with pytest.raises(ValueError, match=r"types=\[own_rule\]"):
        hopfield.add(reloaded(hopfield.store(PATTERNS, own_rule)), CUES)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    jnn.save(tmp_path / "file", "old")

    def full_disk(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        jnn.save(tmp_path / "file", "new")
    assert [jnn.load(path) for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[:-1], "truncated"),
        (lambda good: good[:20], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: good[:-1] + b"\x01", "damaged"),
        (lambda good: b"\x80\x04 a pickle, say", "not a jnn file"),
        (lambda good: safetensors.numpy.save({"w": np.ones(2)}), "another program"),
        (lambda good: safetensors.numpy.save({}, {"jnn_format": "2"}), "newer jnn"),
    ],
)
def test_a_bad_file_says_which_kind_it_is(tmp_path, spoil, message):
    path = tmp_path / "file"
    jnn.save(path, np.ones(9))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        jnn.load(path)
