import collections
import enum
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import jnn
from jnn import hopfield
from jnn.core.pytrees import Record
from jnn.core.tags import READERS, stored_as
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
    functions = {
        f"{place}/{name}": function
        for place, layer in enumerate(layers)
        if type(layer) is jnn.Lambda
        for name, function in vars(layer).items()
    }
    assert reloaded(layers, types=functions) == layers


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


def test_a_saved_file_has_the_usual_permissions(tmp_path):
    jnn.save(tmp_path / "saved", 1)
    (tmp_path / "plain").touch()
    assert (tmp_path / "saved").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_write_that_stops_midway_is_an_os_error(tmp_path):
    resource = pytest.importorskip("resource")
    jnn.save(tmp_path / "file", "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="file cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
        try:
            jnn.save(tmp_path / "file", np.ones(2**18))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [jnn.load(path) for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good: good[:-1], "truncated"),
        (lambda good: good[:20], "truncated"),
        (lambda good: b"", "truncated"),
        (lambda good: good[:-1] + b"\x01", "damaged"),
        (lambda good: good.replace(b'"F64"', b'"I64"'), "damaged"),
        (lambda good: good.replace(b'"F64"', b'"F32"'), "damaged"),
        (lambda good: good.replace(b'"F64"', b'"X64"'), "damaged"),
        (lambda good: good.replace(b"[2,6]", b"[6,2]"), "damaged"),
        (lambda good: good + b"more", "damaged"),
        (lambda good: b"\x80\x04 a pickle, say", "not a jnn file"),
        (lambda good: safetensors.numpy.save({"w": np.ones(2)}), "another program"),
        (lambda good: safetensors.numpy.save({}, {"jnn_format": "2"}), "newer jnn"),
    ],
)
def test_a_bad_file_says_which_kind_it_is(tmp_path, spoil, message):
    path = tmp_path / "file"
    jnn.save(path, np.ones((2, 6)))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        jnn.load(path)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(0.1),
        np.str_("ü"),
        np.array([1 + 2j]),
        np.array([[b"a", b"bc"]]),
        np.zeros((0, 2), "U3"),
        np.array(["2020-01-02"], "datetime64[D]"),
        np.array([[1, "a"], [None, (2.5,)]], object),
        np.ones(2, jnp.float8_e4m3fn),
        collections.OrderedDict(b=1, a=2),
        {"__metadata__": np.ones(2), "\ud800": np.zeros(1)},
    ],
    ids=ascii,
)
def test_unusual_values_keep_their_type(reloaded, value):
    assert (type(reloaded(value)), repr(reloaded(value))) == (type(value), repr(value))


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg"])
def test_keys_draw_the_same_numbers(reloaded, impl):
    keys = jax.random.split(jax.random.key(1, impl=impl))
    assert jax.random.bits(reloaded(keys)[1]) == jax.random.bits(keys[1])


class Point(NamedTuple):
    x: float


def test_other_peoples_named_tuples(reloaded):
    state = optax.adam(0.1).init({"w": jnp.ones(2)})
    assert jax.tree.structure(reloaded(state)) == jax.tree.structure(state)
    assert type(reloaded(Point(1.0), types=[Point])) is Point
    local = collections.namedtuple("Local", "a")
    with pytest.raises(ValueError, match=r"types=\[Local\]"):
        reloaded(local(1))


def scaled(x, by=PATTERNS):
    return by * x


def closing_over(array):
    return lambda x: array * x


class Holder:
    def __init__(self):
        self.parts = {"w": np.ones(2)}

    def __call__(self, x):
        return self.parts["w"] * x


def flax_module():
    from flax import nnx

    return nnx.Linear(2, 3, rngs=nnx.Rngs(0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: scaled,
        lambda: closing_over(jnp.ones(2)),
        lambda: jax.jit(closing_over(np.ones(2))),
        lambda: lambda x: CUES * x,
        lambda: lambda x: scaled(x),
        lambda: partial(np.multiply, np.ones(2)),
        lambda: Holder().__call__,
        Holder,
        flax_module,
        lambda: collections.defaultdict(list),
        lambda: enum.IntEnum("Size", "small").small,
        lambda: np.ma.masked_invalid([1, np.nan]),
        lambda: {1, 2},
    ],
)
def test_what_would_not_come_back_whole_is_refused(tmp_path, make):
    with pytest.raises(TypeError, match=r"a/0 is .* cannot be saved"):
        jnn.save(tmp_path / "file", {"a": [make()]})
    assert not list(tmp_path.iterdir())


def test_code_without_arrays_is_named(reloaded):
    used = jax.jit(closing_over(2.0))
    used(np.ones(2))
    code = [used, jax.nn.relu, jnp.tanh, np.sin, partial(max, 0), own_rule]
    assert reloaded(code, types=code) == code


def test_namesakes_are_never_mixed_up(reloaded):
    f, g = (lambda: 1), (lambda: 2)
    saved = {"f": f, "more": [g, f]}
    for types in ([f, g], [g]):
        with pytest.raises(ValueError, match=r"several things named <lambda>.*'f'"):
            reloaded(saved, types=types)
    assert reloaded(saved, types={"f": f, "more/0": g}) == saved
    assert reloaded(reloaded(saved), types={"f": f, "more/0": g}) == saved
    with pytest.raises(ValueError, match="types holds 2 things named <lambda>"):
        reloaded(f, types=[f, g])


def test_threads_that_save_to_one_path_leave_one_whole_file(tmp_path, monkeypatch):
    both_written = threading.Barrier(2, timeout=60)
    monkeypatch.setattr(os, "fsync", lambda descriptor: both_written.wait())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda size: jnn.save(tmp_path / "file", np.full(size, size)), [10, 1000]))
    (found,) = map(jnn.load, tmp_path.iterdir())
    assert (found == len(found)).all()


def test_a_class_can_be_renamed_reshaped_and_retired(tmp_path, monkeypatch):
    monkeypatch.setitem(READERS, "Box", None)  # so that the tag is forgotten afterwards

    def release():
        del READERS["Box"]

    release()

    class Box(Record):
        __module__ = "jnn.somewhere"
        side: int

    jnn.save(tmp_path / "old", Box(3))
    with pytest.raises(TypeError, match="cannot have the tag 'Box'"):
        type("Other", (Record,), {"__module__": "jnn.somewhere"}, tag="Box")
    release()

    class Square(Record, tag="Box"):
        __module__ = "jnn.elsewhere"
        area: int = 0

    with pytest.raises(ValueError, match="unknown field side"):
        jnn.load(tmp_path / "old")
    Square.migrate = lambda fields: {"area": fields["side"] ** 2}
    assert jnn.load(tmp_path / "old").area == 9
    release()

    def read_box(fields):
        return [fields["side"]]

    read_box.__module__ = "jnn.elsewhere"
    stored_as("Box")(read_box)
    assert jnn.load(tmp_path / "old") == [3]


def test_a_loaded_array_is_freed_without_the_garbage_collector(tmp_path):
    jnn.save(tmp_path / "a", {"w": np.ones(3)})
    gc.disable()
    try:
        loaded = weakref.ref(jnn.load(tmp_path / "a")["w"])
        assert loaded() is None
    finally:
        gc.enable()
