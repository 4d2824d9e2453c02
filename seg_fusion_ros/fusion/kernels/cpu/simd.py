"""A SIMD register of float32 as one value in compiled code, built with `numba.extending`.

numba vectorises simple loops by itself, but not those that shuffle or select. These are LLVM's
portable vectors, so they compile for any CPU. Arithmetic and comparisons work on them, also with
a number. An array is indexed as if it were flat, and nothing checks its bounds.

An `@intrinsic` function receives the types of its arguments, and returns its signature and a
function that emits the LLVM instructions. Callers leave out its first parameter.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model, type_callable
from numpy.typing import NDArray

from seg_fusion_ros.jit import inlined


def _register_lanes() -> int:
    """For the CPU that numba compiles for, which its environment variables can change."""
    config: Any = numba.config
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""
    if "+avx512f" in features:
        return 16
    return 8 if "+avx2" in features else 4


LANES = _register_lanes()
"""How many floats a register holds."""

Vector = Any
"""A register of floats, or the flags that comparing two gives. It exists only in compiled code."""

# numba's type stubs expect callers to pass an intrinsic's first parameter.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_X86_PERMUTES = {16: "llvm.x86.avx512.permvar.sf.512", 8: "llvm.x86.avx2.permps"}


class _VectorType(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, data_models: Any, kind: _VectorType) -> None:
        super().__init__(data_models, kind, kind.llvm_type)  # type: ignore[no-untyped-call]


_floats = _VectorType("floats", _FLOATS)
_flags = _VectorType("flags", ir.VectorType(ir.IntType(1), LANES))


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Zeros that start on a register's boundary, and are followed by one spare register."""
    count = math.prod(shape)
    memory = np.zeros(count + 2 * LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + count].reshape(shape)


def padded(count: int) -> int:
    """Rounded up to whole registers."""
    return math.ceil(count / LANES) * LANES


@inlined
def borrow(array: NDArray[Any]) -> NDArray[Any]:
    """A view that counts no references, so the array's owner must outlive it.

    numba counts a reference each time an array is passed on, which slows the kernel by a fifth.
    """
    view: NDArray[Any] = numba.carray(_pointer(array), array.shape)  # type: ignore[attr-defined]
    return view


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(builder, args[0])

    return _floats(types.float32), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The LANES values from `index` on, of an array of uint8 or float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args)
        if array.dtype == types.uint8:
            return builder.uitofp(_load_as(builder, address, _BYTES), _FLOATS)
        return _load_as(builder, address, _FLOATS)

    return _floats(array, types.intp), emit


@intrinsic
def load_broadcast(_: Any, array: Any, index: Any) -> Any:
    """One value of an array of float32, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(builder, builder.load(_address(context, builder, array, *args)))

    return _floats(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Into an array of uint8, the values are rounded down and must be in range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = _as_vector(builder, args[2])
        if array.dtype == types.uint8:
            vector = builder.trunc(builder.fptosi(vector, _INTS), _BYTES)
        _store_at(builder, _address(context, builder, array, *args[:2]), vector)

    return types.void(array, types.intp, _operand(values)), emit


@intrinsic
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, index: Any) -> Any:
    """Copy LANES runs of 16 bytes, which lie `stride` apart, as 16 runs of LANES bytes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first, step = _address(context, builder, source, *args[:2]), args[2]
        starts = (builder.gep(first, [builder.mul(step, step.type(n))]) for n in range(LANES))
        runs = [_load_as(builder, address, ir.VectorType(_INT, 4)) for address in starts]
        output = _address(context, builder, target, *args[3:])
        for word, block in enumerate(_transposed(builder, runs)):
            _store_at(builder, builder.gep(output, [_INT(4 * LANES * word)]), block)

    return types.void(source, types.intp, types.intp, target, types.intp), emit


@intrinsic
def permute(_: Any, values: Any, indices: Any) -> Any:
    """Each lane takes the value at its index, modulo LANES."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.fptosi(args[1], _INTS)
        if LANES in _X86_PERMUTES:  # LLVM does not reliably find these instructions by itself.
            return _call(builder, _X86_PERMUTES[LANES], args[0], lanes)
        lanes = builder.and_(lanes, _INTS(LANES - 1))
        each = (builder.extract_element(lanes, _INT(lane)) for lane in range(LANES))
        return _vector_of(builder, [builder.extract_element(args[0], lane) for lane in each])

    return _floats(_floats, _floats), emit


@intrinsic
def where(_: Any, flags: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], _as_vector(builder, args[1]), _as_vector(builder, args[2]))

    return _floats(_flags, _operand(if_true), _operand(if_false)), emit


@intrinsic
def any_lane(_: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))

    return types.boolean(_flags), emit


@inlined
def maximum(a: Vector, b: Vector) -> Vector:
    """`b` where `a` is NaN."""
    return where(a > b, a, b)


@inlined
def minimum(a: Vector, b: Vector) -> Vector:
    return where(b > a, a, b)


@inlined
def exp2(x: Vector) -> Vector:
    """For x from -120 to 120, within 4 parts in a million."""
    whole = _rint(x)
    r = x - whole
    polynomial = 1 + r * (0.69312198 + r * (0.24023719 + r * (0.05591698 + r * 0.00960041)))
    return _ldexp(polynomial, whole)


@inlined
def log(x: Vector) -> Vector:
    """For x from 1e-37 to 1e37, within a millionth and float32's rounding."""
    exponent = _exponent(x * math.sqrt(2))
    near_one = _ldexp(x, 0 - exponent)
    r = (near_one - 1) / (near_one + 1)
    square = r * r
    series = 2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    return exponent * math.log(2) + r * series


@intrinsic
def _pointer(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _address(context, builder, array, args[0], _INT(0))

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def _rint(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.rint.v{LANES}f32", args[0])

    return _floats(_floats), emit


@intrinsic
def _ldexp(_: Any, values: Any, exponents: Any) -> Any:
    """The values times two to the power of whole numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.shl(builder.fptosi(args[1], _INTS), _INTS(_MANTISSA_BITS))
        return builder.bitcast(builder.add(builder.bitcast(args[0], _INTS), shifted), _FLOATS)

    return _floats(_floats, _floats), emit


@intrinsic
def _exponent(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _INTS), _INTS(_MANTISSA_BITS))
        return builder.sitofp(builder.sub(biased, _INTS(_EXPONENT_BIAS)), _FLOATS)

    return _floats(_floats), emit


def _operand(kind: Any) -> Any:
    """In a signature, this has numba convert any number to float32."""
    return _floats if kind == _floats else types.float32


def _as_vector(builder: Any, value: Any) -> Any:
    return value if value.type == _FLOATS else _vector_of(builder, [value] * LANES)


def _vector_of(builder: Any, elements: list[Any]) -> Any:
    vector = _FLOATS(ir.Undefined)
    for lane, element in enumerate(elements):
        vector = builder.insert_element(vector, element, _INT(lane))
    return vector


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    assert kind.layout == "C"
    fields = cgutils.create_struct_proxy(kind)(context, builder, value=array)
    return builder.gep(fields.data, [index])


def _load_as(builder: Any, address: Any, llvm_type: Any) -> Any:
    return builder.load(builder.bitcast(address, llvm_type.as_pointer()), align=1)


def _store_at(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)


def _call(builder: Any, name: str, *values: Any) -> Any:
    """Call one of LLVM's own functions, which returns a register of floats."""
    function = builder.module.globals.get(name)
    if function is None:
        function_type = ir.FunctionType(_FLOATS, [value.type for value in values])
        function = ir.Function(builder.module, function_type, name)
    return builder.call(function, values)


def _transposed(builder: Any, runs: list[Any]) -> list[Any]:
    """From LANES vectors of four 32-bit words to four vectors, each of four runs of LANES bytes.

    It transposes 4x4 blocks of words, which every CPU shuffles cheaply, and then each word's bytes.
    """

    def shuffled(a: Any, b: Any, order: Iterable[int]) -> Any:
        indices = list(map(_INT, order))
        return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(indices))(indices))

    def joined(parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        a, b = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
        return shuffled(a, b, range(2 * a.type.count))

    def shuffled_by_block(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        return shuffled(a, b, (block + i for block in range(0, LANES, 4) for i in pattern))

    rows = [joined(runs[first::4]) for first in range(4)]
    blocks = []
    for word in range(4):
        low, half = word & 2, 2 * (word & 1)
        pattern = (low, LANES + low, low + 1, LANES + low + 1)
        a = shuffled_by_block(rows[0], rows[1], pattern)
        b = shuffled_by_block(rows[2], rows[3], pattern)
        words = shuffled_by_block(a, b, (half, half + 1, LANES + half, LANES + half + 1))
        octets = builder.bitcast(words, ir.VectorType(ir.IntType(8), 4 * LANES))
        by_byte = (4 * lane + byte for byte in range(4) for lane in range(LANES))
        blocks.append(shuffled(octets, octets, by_byte))
    return blocks


def _define_operator(symbol: Any, result: Any, instruction: Callable[..., Any]) -> None:
    """Between two registers, or a register and a number."""

    def signature_for(a: Any, b: Any) -> Any:
        return result(_operand(a), _operand(b)) if _floats in (a, b) else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return instruction(builder, *(_as_vector(builder, arg) for arg in args))

    type_callable(symbol)(lambda context: signature_for)
    for operands in ((_floats, _floats), (_floats, types.float32), (types.float32, _floats)):
        extending.lower_builtin(symbol, *operands)(emit)


_define_operator(operator.add, _floats, ir.IRBuilder.fadd)
_define_operator(operator.sub, _floats, ir.IRBuilder.fsub)
_define_operator(operator.mul, _floats, ir.IRBuilder.fmul)
_define_operator(operator.truediv, _floats, ir.IRBuilder.fdiv)
_define_operator(operator.gt, _flags, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define_operator(operator.lt, _flags, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define_operator(operator.ge, _flags, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_define_operator(operator.eq, _flags, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
