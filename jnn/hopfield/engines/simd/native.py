"""Keeping kernels on disk as machine code, and running them on all cores.

Numba's own cache is not used: it is made of pickles, it needs Numba imported, which takes longer
than most runs, and processes that fill it together can overwrite each other's entries.
"""

import array
import collections
import contextlib
import ctypes
import hashlib
import importlib
import math
import os
import tempfile
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent import futures
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from numpy.typing import DTypeLike

from jnn.core.devices import cores
from jnn.core.folders import cache_folder

_ALIGNMENT = 64
_ENTRY = "jnn_kernel"
_DIGEST_BYTES = 32
# Costs are rough counts of processor cycles.
_COST_PER_THREAD = 3e5
_UNINTERRUPTED_COST = 4e8

_POOL = futures.ThreadPoolExecutor(cores(), "jnn-simd")  # starts no thread until it is used
_COMPILING = threading.Lock()
_WORKER = threading.local()
"""In a thread of `thread_map`, holds the `counter` by which its kernels can be stopped."""
_COUNTER = np.zeros(2, np.int64)  # gives the dtype; each run has a counter of its own
_UNUSED = (ctypes.c_int64 * 1)()  # Numba's convention has places for a result and for an error

Arguments = dict[str, Any]
"""A kernel's arguments by name. Each is an integer, a NumPy array or a `Scratch`."""


class Scratch(NamedTuple):
    """Zeroed working memory, of which each thread gets its own."""

    dtype: DTypeLike
    length: int


class Kernel(NamedTuple):
    factory: str
    """`module.function`, which makes the kernel from `options`."""
    options: tuple[object, ...]


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """On a cache line's boundary, where vectors load fastest and JAX adopts it without a copy."""
    raw = np.empty(np.dtype(dtype).itemsize * math.prod(shape) + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -_address(raw) % _ALIGNMENT)


def run(kernel: Kernel, arguments: Arguments, tasks: int, cost: float) -> None:
    """Binds a kernel to its arguments, and runs it once."""
    BoundKernel(kernel, arguments, {}).run({}, tasks, cost)


class BoundKernel:
    """A kernel, with the table of its arguments built once for many runs.

    `fixed` are the arguments that all runs share. `example` gives the names and dtypes of those
    that each run supplies, which may also override fixed ones. Arrays must be C-contiguous.
    """

    def __init__(self, kernel: Kernel, fixed: Arguments, example: Arguments) -> None:
        self.kernel, self._fixed = kernel, fixed  # the table points into these arrays
        arguments = fixed | example | {"counter": _COUNTER}
        dtypes = tuple([getattr(value, "dtype", None) for value in arguments.values()])
        self._function = _load_kernel(kernel, tuple(arguments), dtypes)
        self._places = {name: place for place, name in enumerate(arguments)}
        self._table, self._scratch, self._scratch_bytes = _argument_table(arguments)

    def run(self, arguments: Arguments, tasks: int, cost: float, tiles: int = 1) -> None:
        """Calls the kernel from some threads, each of which takes tasks until none are left.

        The kernel finds the next task in `job.counter[0]`, and returns early once
        `job.counter[1]` is set. Each thread has scratch memory for `tiles` tiles.
        """
        is_worker = hasattr(_WORKER, "counter")
        counter = _WORKER.counter if is_worker else np.zeros(2, np.int64)
        counter[0] = 0
        table = self._table[:]
        for name, value in (*arguments.items(), ("counter", counter)):
            table[self._places[name]] = _entry(value)

        threads = max(1, min(cores(), tasks, int(cost / _COST_PER_THREAD)))
        # A long run is left to the pool, so that this thread can respond to Ctrl-C.
        takes_part = cost < _UNINTERRUPTED_COST
        if is_worker or (threads == 1 and takes_part):
            self._call(table, tiles)
            if counter[1]:
                raise futures.CancelledError
            return
        others = [_POOL.submit(self._call, table, tiles) for _ in range(threads - takes_part)]
        try:
            if takes_part:
                self._call(table, tiles)
            for other in others:
                if not (takes_part and other.cancel()):
                    other.result()
        finally:
            counter[1] = 1
            futures.wait([other for other in others if not other.cancel()])  # they use the arrays

    def _call(self, table: "array.array[int]", tiles: int) -> None:
        memory = np.zeros(tiles * self._scratch_bytes + _ALIGNMENT, np.uint8)
        tables, start = table * tiles, _address(memory)
        for tile in range(tiles):
            first, own = tile * len(table), start + -start % _ALIGNMENT + tile * self._scratch_bytes
            for place in self._scratch:
                tables[first + place] += own
        self._function(_UNUSED, _UNUSED, tables.buffer_info()[0])


def thread_map[T, R](
    function: Callable[[T], R], items: Iterable[T], most: int
) -> Generator[R, None, None]:
    """`map`, on a thread for each core, up to `most`. The kernels of an item stay on its thread.

    Closing the generator, as Ctrl-C does, stops the kernels that are under way.
    """
    threads = min(cores(), most)
    counters = np.zeros((threads, 16), np.int64)  # no two share a cache line
    unused, waiting = list(counters), collections.deque[futures.Future[R]]()

    def begin() -> None:
        _WORKER.counter = unused.pop()

    with futures.ThreadPoolExecutor(threads, "jnn-simd", begin) as pool:
        try:
            for item in items:
                waiting.append(pool.submit(function, item))
                if len(waiting) > 2 * threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            counters[:, 1] = 1
            pool.shutdown(cancel_futures=True)


def _argument_table(arguments: Arguments) -> tuple["array.array[int]", list[int], int]:
    """The kernel's table, which of its entries point into scratch memory, and the size of that."""
    table, scratch, needed = array.array("q"), [], 0
    for value in arguments.values():
        if type(value) is Scratch:
            scratch.append(len(table))
            table.append(needed)
            needed += -(-value.length * np.dtype(value.dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
        else:
            table.append(_entry(value))
    return table, scratch, needed


def _entry(value: Any) -> int:
    return _address(value) if type(value) is np.ndarray else value


def _address(data: np.ndarray) -> int:
    assert data.flags.c_contiguous
    if data.flags.writeable and data.size:  # twice as fast as NumPy's own way
        return ctypes.addressof(ctypes.c_char.from_buffer(data))
    return data.ctypes.data


@cache
def _load_kernel(
    kernel: Kernel, names: tuple[str, ...], dtypes: tuple[Any, ...]
) -> Callable[..., int]:
    fields = {n: d if d is None else np.dtype(d) for n, d in zip(names, dtypes, strict=True)}
    with _COMPILING:
        name = hashlib.sha256(repr((kernel, fields, _build_id())).encode()).hexdigest()[:32]
        path = cache_folder() / "kernels" / name
        code = _read(path) or _compile(kernel, fields, path)
        loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
        loader.add_object_file(llvm.ObjectFileRef.from_data(code))
        loader.finalize_object()
    prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)
    function: Any = prototype(loader.get_function_address(_ENTRY))
    function.loader = loader  # which owns the code
    return function


def _read(path: Path) -> bytes | None:
    """The code in the file, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(code := content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return code
    return None


def _compile(kernel: Kernel, fields: dict[str, Any], path: Path) -> bytes:
    from jnn.hopfield.engines.simd.compiler import to_llvm

    home, factory = kernel.factory.split(".")
    make = getattr(importlib.import_module(f"{__package__}.{home}"), factory)
    text, name = to_llvm(make(*kernel.options), fields)
    module = llvm.parse_assembly(text)
    for function in module.functions:
        if function.name == name:
            function.name = _ENTRY
        elif not function.is_declaration:
            function.linkage = "internal"
    code = _target_machine().emit_object(module)
    with contextlib.suppress(OSError):  # in a read-only folder, each process compiles for itself
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code


@cache
def _processor() -> tuple[str, str]:
    """Its name and features, as Numba takes them."""
    name = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    found = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    return name, os.environ.get("NUMBA_CPU_FEATURES", found)


def register_bytes() -> int:
    """The bytes of a vector that fills a quarter to a half of the processor's registers."""
    return 512 if "+avx512bw" in _processor()[1] else 256


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = _processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


@cache
def _build_id() -> tuple[Any, ...]:
    """All that machine code depends on besides the kernel and the types of its arguments."""
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parents[1] / "noise.py"]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return digest, llvmlite.__version__, llvm.get_process_triple(), _processor()
