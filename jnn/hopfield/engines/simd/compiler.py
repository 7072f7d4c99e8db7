"""Compiling a kernel with Numba, to LLVM code that needs neither Numba nor Python to run."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import (
    intrinsic,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
)

from jnn.hopfield import noise

Job = Any
"""A kernel's arguments by name: integers, and pointers to the data of arrays."""
Pointer = Any
Vector = Any
KernelFunction = Callable[[Job], None]
Jitted = Callable[..., Any]
"""A function that Numba compiles, and that only kernels call."""

_OPTIONS = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "_nrt": False,  # kernels allocate nothing
}
inlined: Callable[[Jitted], Jitted] = numba.njit(forceinline=True, **_OPTIONS)
"""For the functions of an inner loop."""
jitted: Callable[[Jitted], Jitted] = numba.njit(**_OPTIONS)

for _, _function in inspect.getmembers(noise, inspect.isfunction):
    if _function.__module__ == noise.__name__ and _function is not noise.bitcast:
        register_jitable(forceinline=True, **_OPTIONS)(_function)


class _JobType(types.Type):
    """A table of 64-bit entries, one for each field."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"Job({hash(tuple(fields.items())):x})")


@register_model(_JobType)
class _JobModel(models.PrimitiveModel):
    def __init__(self, manager: Any, job: _JobType) -> None:
        super().__init__(manager, job, ir.IntType(64).as_pointer())


@templates.infer_getattr
class _Fields(templates.AttributeTemplate):
    key = _JobType

    def generic_resolve(self, job: _JobType, name: str) -> Any:
        return job.fields.get(name)


@lower_getattr_generic(_JobType)
def _field(context: Any, builder: Any, job: _JobType, table: Any, name: str) -> Any:
    entry = builder.gep(table, [ir.IntType(64)(list(job.fields).index(name))])
    kind = context.get_value_type(job.fields[name])
    value = builder.load(builder.bitcast(entry, kind.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@intrinsic
def job_of_tile(typing: Any, job: _JobType, number: Any) -> Any:
    """`job_of_tile(job, number)`: the same arguments, with the working memory of another tile."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [builder.mul(values[1], ir.IntType(64)(len(job.fields)))])

    return job(job, types.int64), lower


def to_llvm(kernel: KernelFunction, dtypes: dict[str, np.dtype | None]) -> tuple[str, str]:
    """The optimised LLVM module, and the name of the kernel in it. None stands for an integer."""
    fields = {
        name: types.int64 if dtype is None else types.CPointer(numba.from_dtype(dtype))
        for name, dtype in dtypes.items()
    }
    signature = (_JobType(fields),)
    compiled = numba.njit(signature, **_OPTIONS)(kernel)
    return compiled.inspect_llvm(signature), compiled.overloads[signature].fndesc.llvm_func_name
