"""Fixed-width vectors for Numba, as LLVM's portable vector types.

They take NumPy's operators and `astype`. A scalar operand takes the vector's type, and a
comparison gives a vector of booleans. LLVM maps any width onto the processor's own registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from jnn.hopfield.noise import bitcast as bitcast

_INDEX = ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def bits(self) -> int:
        return self.lanes * getattr(self.dtype, "bitwidth", 1)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class _Emitter:
    """Writes the instructions of one call. `kinds` are the Numba types of its arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.result_kind = signature.args, signature.return_type
        self.result = context.get_value_type(self.result_kind)

    def shuffle(self, vector: Any, lanes: Any, other: Any = None) -> Any:
        lanes = ir.Constant(ir.VectorType(_INDEX, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, vector if other is None else other, lanes)

    def broadcast(self, value: Any, kind: Any, wanted: VectorType) -> Any:
        if isinstance(kind, VectorType):
            return value
        scalar = self.context.cast(self.builder, value, kind, wanted.dtype)
        one = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INDEX(0))
        return self.shuffle(one, [0] * wanted.lanes)

    def address(self, pointer: Any, index: Any, vector: Any) -> Any:
        index = self.context.cast(self.builder, index, self.kinds[1], types.intp)
        return self.builder.bitcast(self.builder.gep(pointer, [index]), vector.as_pointer())

    def llvm(self, name: str, vector: Any, *options: Any) -> Any:
        kind = ir.FunctionType(vector.type, [vector.type, *(option.type for option in options)])
        name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, [vector, *options])


def _primitive(result: Callable[..., Any], name: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(emitter, *values)` a kernel function. `result` maps its types to the result's.

    Kernels call it as `emit`, or as the function `name` if there is one.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(_Emitter(context, builder, signature), *values)

        class Template(templates.AbstractTemplate):
            key, prefer_literal = name or emit, True

            def generic(self, kinds: Any, keywords: Any) -> Any:
                return templates.signature(result(*kinds), *kinds)

        templates.infer_global(name or emit, types.Function(Template))
        lower_builtin(name or emit, types.VarArg(types.Any))(lower)
        return emit

    return decorate


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, VectorType)), None)


def _with_lanes(kind: Any, lanes: Any) -> VectorType:
    return VectorType(kind.dtype, lanes.literal_value)


@_primitive(lambda pointer, index, lanes: _with_lanes(pointer, lanes))
def load(emit: _Emitter, pointer: Any, index: Any, lanes: Any) -> Any:
    """`pointer[index : index + lanes]`."""
    return emit.builder.load(emit.address(pointer, index, emit.result), align=1)


@_primitive(lambda pointer, index, lanes, times: _with_lanes(pointer, lanes))
def load_repeated(emit: _Emitter, pointer: Any, index: Any, lanes: Any, times: Any) -> Any:
    """`np.repeat(pointer[index:], times)[:lanes]`."""
    lanes, times = (kind.literal_value for kind in emit.kinds[2:])
    if times == 1:
        return emit.builder.load(emit.address(pointer, index, emit.result), align=1)
    first = emit.address(pointer, index, ir.VectorType(emit.result.element, 1))
    # Separate loads become broadcasts from memory, which cost no arithmetic.
    loads = (emit.builder.gep(first, [_INDEX(i)]) for i in range(lanes // times))
    parts = [emit.shuffle(emit.builder.load(at, align=1), [0] * times) for at in loads]
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [emit.shuffle(a, both, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


@_primitive(lambda pointer, index, vector: types.void)
def store(emit: _Emitter, pointer: Any, index: Any, vector: Any) -> Any:
    if emit.kinds[0].dtype != emit.kinds[2].dtype:
        raise TypeError(f"{emit.kinds[2]} cannot be stored through {emit.kinds[0]}")
    emit.builder.store(vector, emit.address(pointer, index, vector.type), align=1)


@_primitive(lambda lanes, value, dtype: _with_lanes(dtype, lanes))
def full(emit: _Emitter, lanes: Any, value: Any, dtype: Any) -> Any:
    return emit.broadcast(value, emit.kinds[1], emit.result_kind)


@_primitive(lambda lanes: _with_lanes(types.NumberClass(types.uint32), lanes))
def arange(emit: _Emitter, lanes: Any) -> Any:
    return emit.result(list(range(emit.result.count)))


@_primitive(_with_lanes)
def tile(emit: _Emitter, vector: Any, lanes: Any) -> Any:
    """`vector`, repeated whole until it has so many lanes."""
    return emit.shuffle(vector, [i % vector.type.count for i in range(emit.result.count)])


@_primitive(_with_lanes)
def fold(emit: _Emitter, vector: Any, lanes: Any) -> Any:
    """The sum of the pieces of so many lanes into which `vector` divides."""
    add = emit.builder.fadd if _is_float(emit.result_kind) else emit.builder.add
    while (half := vector.type.count // 2) >= emit.result.count:
        vector = add(emit.shuffle(vector, range(half)), emit.shuffle(vector, range(half, 2 * half)))
    return vector


@_primitive(lambda mask, a, b: _first_vector(a, b))
def where(emit: _Emitter, mask: Any, a: Any, b: Any) -> Any:
    kinds, wanted = emit.kinds, emit.result_kind
    a, b = emit.broadcast(a, kinds[1], wanted), emit.broadcast(b, kinds[2], wanted)
    return emit.builder.select(mask, a, b)


@_primitive(
    lambda vector, kind: VectorType(kind.dtype, vector.bits // kind.dtype.bitwidth), bitcast
)
def _bitcast(emit: _Emitter, vector: Any, dtype: Any) -> Any:
    return emit.builder.bitcast(vector, emit.result)


@_primitive(lambda vector: VectorType(types.Integer(f"uint{vector.bits}"), 1))
def as_bits(emit: _Emitter, vector: Any) -> Any:
    """All the bits of a vector or a mask, as a single lane of any width."""
    return emit.builder.bitcast(vector, emit.result)


@_primitive(lambda vector: types.boolean)
def any_lane(emit: _Emitter, vector: Any) -> Any:
    whole = ir.IntType(emit.kinds[0].bits)
    return emit.builder.icmp_unsigned("!=", emit.builder.bitcast(vector, whole), whole(0))


@_primitive(lambda vector: vector.dtype)
def first_lane(emit: _Emitter, vector: Any) -> Any:
    return emit.builder.extract_element(vector, _INDEX(0))


@_primitive(lambda vector: vector)
def popcount(emit: _Emitter, vector: Any) -> Any:
    return emit.llvm("ctpop", vector)


@_primitive(lambda vector: vector)
def trailing_zeros(emit: _Emitter, vector: Any) -> Any:
    """Of lanes that are not zero."""
    return emit.llvm("cttz", vector, cgutils.true_bit)


@_primitive(lambda vector: vector)
def ceil(emit: _Emitter, vector: Any) -> Any:
    return emit.llvm("ceil", vector)


@_primitive(lambda a, b: a)
def dot_pairs(emit: _Emitter, a: Any, b: Any) -> Any:
    """Each int32 lane holds two int16: a₀b₀ + a₁b₁, which is one instruction on x86."""
    halves = 2 * emit.result.count
    narrow, wide = (ir.VectorType(ir.IntType(bits), halves) for bits in (16, 32))
    a, b = (emit.builder.sext(emit.builder.bitcast(each, narrow), wide) for each in (a, b))
    products = emit.builder.mul(a, b)
    return emit.builder.add(*(emit.shuffle(products, range(i, halves, 2)) for i in (0, 1)))


@_primitive(lambda pointer, index: types.void)
def prefetch(emit: _Emitter, pointer: Any, index: Any) -> Any:
    """Asks for the cache line of `pointer[index]`, without waiting for it."""
    address = emit.address(pointer, index, ir.IntType(8))
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
    function = cgutils.get_or_insert_function(emit.builder.module, kind, "llvm.prefetch.p0")
    emit.builder.call(function, [address, *map(_INDEX, (0, 2, 1))])  # to read, into L2, as data


@_primitive(lambda counter: types.int64)
def take_next(emit: _Emitter, counter: Any) -> Any:
    """`counter[0]`, which is then incremented, atomically."""
    return emit.builder.atomic_rmw("add", counter, ir.IntType(64)(1), "monotonic")


@templates.infer_getattr
class _Methods(templates.AttributeTemplate):
    key = VectorType

    @templates.bound_function("vector.astype")
    def resolve_astype(self, vector: VectorType, kinds: Any, keywords: Any) -> Any:
        return templates.signature(VectorType(kinds[0].dtype, vector.lanes), *kinds)


@lower_builtin("vector.astype", VectorType, types.Any)
def _astype(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    old, new = signature.args[0], signature.return_type
    if _is_float(old) != _is_float(new):
        name = "fptosi" if _is_float(old) else "sitofp"
    elif new.bits == old.bits:
        name = "bitcast"
    elif _is_float(old):
        name = "fpext" if new.bits > old.bits else "fptrunc"
    else:
        name = "trunc" if new.bits < old.bits else "sext" if _is_signed(old) else "zext"
    return getattr(builder, name)(values[0], context.get_value_type(new))


def _is_float(vector: VectorType) -> bool:
    return isinstance(vector.dtype, types.Float)


def _is_signed(vector: VectorType) -> bool:
    return getattr(vector.dtype, "signed", False)


def _define(functions: list[Any], for_floats: str, signed: str, unsigned: str, *test: str) -> None:
    """An operator, from the names of its three instructions."""

    def typer(a: Any, b: Any) -> Any:
        vector = _first_vector(a, b)
        if vector is None or _first_vector(b, a) != vector:
            return None
        return VectorType(types.boolean, vector.lanes) if test else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit, vector = _Emitter(context, builder, signature), _first_vector(*signature.args)
        operands = map(emit.broadcast, values, signature.args, (vector, vector))
        if _is_float(vector):
            return getattr(builder, for_floats)(*test, *operands, flags=("contract",))
        return getattr(builder, signed if _is_signed(vector) else unsigned)(*test, *operands)

    class Template(templates.AbstractTemplate):
        def generic(self, kinds: Any, keywords: Any) -> Any:
            result = typer(*kinds)
            return result and templates.signature(result, *kinds)

    for function in functions:
        templates.infer_global(function)(Template)
        lower_builtin(function, VectorType, VectorType)(lower)
        lower_builtin(function, VectorType, types.Number)(lower)
        lower_builtin(function, types.Number, VectorType)(lower)


for _name, *_instructions in [
    ("add", "fadd", "add", "add"),
    ("sub", "fsub", "sub", "sub"),
    ("mul", "fmul", "mul", "mul"),
    ("truediv", "fdiv", "", ""),
    ("mod", "", "", "urem"),
    ("and", "", "and_", "and_"),
    ("or", "", "or_", "or_"),
    ("xor", "", "xor", "xor"),
    ("lshift", "", "shl", "shl"),
    ("rshift", "", "ashr", "lshr"),
]:
    _define([getattr(operator, f"__{form}{_name}__") for form in ("", "i")], *_instructions)
for _function, _test in [(operator.lt, "<"), (operator.gt, ">"), (operator.eq, "==")]:
    _define([_function], "fcmp_ordered", "icmp_signed", "icmp_unsigned", _test)
_define([operator.ne], "fcmp_unordered", "icmp_signed", "icmp_unsigned", "!=")
