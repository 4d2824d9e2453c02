"""Several float32 at once, as one value in compiled code.

numba vectorises simple loops by itself, but not those that shuffle or select. These are LLVM's
portable vectors, so they compile for any CPU. Arithmetic and comparisons work on them, also with
a number. An array is indexed as if flat, and nothing checks its bounds.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from seg_fusion_ros.jit import compiled, inlined

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
"""As many as a register holds. numba keeps a cache for each kind of CPU."""

Lanes = Any
_INT = ir.IntType(32)
_PERMUTES = {16: "llvm.x86.avx512.permvar.sf.512", 8: "llvm.x86.avx2.permps"}


class _Vector(types.Type):
    def __init__(self, name: str, element: Any) -> None:
        super().__init__(name)
        self.in_llvm = ir.VectorType(element, LANES)


_FLOATS, _FLAGS = _Vector("floats", ir.FloatType()), _Vector("flags", ir.IntType(1))
_WORDS = ir.VectorType(_INT, LANES)
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.in_llvm))


class _Emitter:
    """LLVM's builder, and the arguments of one operation."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.kinds, self.values = signature.args, values

    def floats(self, place: int) -> Any:
        value, kind = self.values[place], self.kinds[place]
        if kind == _FLOATS:
            return value
        return self.vector([self.context.cast(self.builder, value, kind, types.float32)] * LANES)

    def integer(self, place: int) -> Any:
        return self.context.cast(self.builder, self.values[place], self.kinds[place], types.intp)

    def vector(self, elements: list[Any]) -> Any:
        vector = ir.VectorType(elements[0].type, LANES)(ir.Undefined)
        for lane, element in enumerate(elements):
            vector = self.builder.insert_element(vector, element, _INT(lane))
        return vector

    def address(self, index: Any, pointee: Any, place: int = 0) -> Any:
        """In the array that is the argument at this place."""
        kind = self.kinds[place]
        assert kind.layout == "C"
        array = self.context.make_array(kind)(self.context, self.builder, self.values[place])
        return self.builder.bitcast(self.builder.gep(array.data, [index]), pointee.as_pointer())

    def call(self, name: str, *values: Any) -> Any:
        form = ir.FunctionType(_FLOATS.in_llvm, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, form, name)
        return self.builder.call(function, values)

    @property
    def holds_bytes(self) -> bool:
        assert self.kinds[0].dtype in (types.uint8, types.float32)
        return bool(self.kinds[0].dtype == types.uint8)


def _words(value: int) -> Any:
    return _WORDS([_INT(value)] * LANES)


def _operation(result: Any, count: int) -> Callable[[Callable[[_Emitter], Any]], Any]:
    """Makes an emitting function callable from compiled code, with `count` arguments."""

    def define(emit: Callable[[_Emitter], Any]) -> Any:
        def typed(*kinds: Any) -> Any:
            return result(*kinds), lambda *call: emit(_Emitter(*call))

        # numba reads the number of arguments from the signature.
        signatures = {
            1: lambda _, a: typed(a),
            2: lambda _, a, b: typed(a, b),
            3: lambda _, a, b, c: typed(a, b, c),
            5: lambda _, a, b, c, d, e: typed(a, b, c, d, e),
        }
        return intrinsic(signatures[count])

    return define


def _operator(symbol: Any, result: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    def lowered(*call: Any) -> Any:
        e = _Emitter(*call)
        return emit(e.builder, e.floats(0), e.floats(1))

    type_callable(symbol)(lambda _: lambda a, b: result if _FLOATS in (a, b) else None)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(symbol, *kinds)(lowered)


_operator(operator.add, _FLOATS, lambda builder, a, b: builder.fadd(a, b))
_operator(operator.sub, _FLOATS, lambda builder, a, b: builder.fsub(a, b))
_operator(operator.mul, _FLOATS, lambda builder, a, b: builder.fmul(a, b))
_operator(operator.truediv, _FLOATS, lambda builder, a, b: builder.fdiv(a, b))
_operator(operator.gt, _FLAGS, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_operator(operator.lt, _FLAGS, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_operator(operator.ge, _FLAGS, lambda builder, a, b: builder.fcmp_ordered(">=", a, b))
_operator(operator.eq, _FLAGS, lambda builder, a, b: builder.fcmp_ordered("==", a, b))

_BYTES = ir.VectorType(ir.IntType(8), LANES)


@_operation(_FLOATS, 1)
def spread(e: _Emitter) -> Any:
    """(number): in every lane."""
    return e.floats(0)


@_operation(_FLOATS, 2)
def load(e: _Emitter) -> Any:
    """(array, index): of uint8 or float32."""
    if not e.holds_bytes:
        return e.builder.load(e.address(e.integer(1), _FLOATS.in_llvm), align=4)
    stored = e.builder.load(e.address(e.integer(1), _BYTES), align=1)
    return e.builder.uitofp(stored, _FLOATS.in_llvm)


@_operation(_FLOATS, 2)
def load_one(e: _Emitter) -> Any:
    """(array, index): one float32, in every lane."""
    assert not e.holds_bytes
    return e.vector([e.builder.load(e.address(e.integer(1), ir.FloatType()))] * LANES)


@_operation(types.none, 3)
def store(e: _Emitter) -> Any:
    """(array, index, lanes): uint8 is rounded down, and must be in range."""
    value = e.floats(2)
    if e.holds_bytes:
        value = e.builder.trunc(e.builder.fptosi(value, _WORDS), _BYTES)
    e.builder.store(value, e.address(e.integer(1), value.type), align=1)
    return e.context.get_dummy_value()


@_operation(types.none, 5)
def transpose(e: _Emitter) -> Any:
    """(bytes, index, stride, target, index): from 16 bytes of each lane to 16 runs of LANES."""

    assert e.holds_bytes

    def shuffled(a: Any, b: Any, order: Iterable[int]) -> Any:
        places = list(map(_INT, order))
        return e.builder.shuffle_vector(a, b, ir.VectorType(_INT, len(places))(places))

    def lane(number: int) -> Any:
        index = e.builder.add(e.integer(1), e.builder.mul(e.integer(2), e.integer(2).type(number)))
        return e.builder.load(e.address(index, ir.VectorType(_INT, 4)), align=1)

    def joined(parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        a, b = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
        return shuffled(a, b, range(2 * a.type.count))

    def mixed(a: Any, b: Any, pattern: tuple[int, ...]) -> Any:
        return shuffled(a, b, (first + place for first in range(0, LANES, 4) for place in pattern))

    # First as 4x4 blocks of words, which every CPU shuffles cheaply, and then each word's bytes.
    rows = [joined([lane(number) for number in range(first, LANES, 4)]) for first in range(4)]
    for word in range(4):
        low, half = word & 2, 2 * (word & 1)
        pattern = (low, LANES + low, low + 1, LANES + low + 1)
        a, b = mixed(rows[0], rows[1], pattern), mixed(rows[2], rows[3], pattern)
        words = mixed(a, b, (half, half + 1, LANES + half, LANES + half + 1))
        packed = e.builder.bitcast(words, ir.VectorType(ir.IntType(8), 4 * LANES))
        runs = shuffled(packed, packed, (4 * n + byte for byte in range(4) for n in range(LANES)))
        index = e.builder.add(e.integer(4), e.integer(4).type(4 * LANES * word))
        e.builder.store(runs, e.address(index, runs.type, 3), align=1)
    return e.context.get_dummy_value()


@_operation(_FLOATS, 2)
def pick(e: _Emitter) -> Any:
    """(lanes, places): each lane takes the one at its place, modulo LANES."""
    places = e.builder.fptosi(e.values[1], _WORDS)
    if LANES in _PERMUTES:  # LLVM does not reliably find these by itself.
        return e.call(_PERMUTES[LANES], e.values[0], places)
    places = e.builder.and_(places, _words(LANES - 1))
    each = (e.builder.extract_element(places, _INT(lane)) for lane in range(LANES))
    return e.vector([e.builder.extract_element(e.values[0], place) for place in each])


@_operation(_FLOATS, 3)
def where(e: _Emitter) -> Any:
    """(flags, if true, if false)"""
    return e.builder.select(e.values[0], e.floats(1), e.floats(2))


@_operation(types.boolean, 1)
def anywhere(e: _Emitter) -> Any:
    """(flags)"""
    bits = ir.IntType(LANES)
    return e.builder.icmp_unsigned("!=", e.builder.bitcast(e.values[0], bits), bits(0))


@_operation(_FLOATS, 1)
def _rounded(e: _Emitter) -> Any:
    return e.call(f"llvm.rint.v{LANES}f32", *e.values)


@_operation(_FLOATS, 2)
def _doubled(e: _Emitter) -> Any:
    """(lanes, a whole number of times)"""
    exponents = e.builder.shl(e.builder.fptosi(e.values[1], _WORDS), _words(23))
    bits = e.builder.add(e.builder.bitcast(e.values[0], _WORDS), exponents)
    return e.builder.bitcast(bits, _FLOATS.in_llvm)


@_operation(_FLOATS, 1)
def _with_bits(e: _Emitter) -> Any:
    return e.builder.bitcast(e.builder.fptosi(e.values[0], _WORDS), _FLOATS.in_llvm)


@_operation(_FLOATS, 1)
def _exponent(e: _Emitter) -> Any:
    biased = e.builder.lshr(e.builder.bitcast(e.values[0], _WORDS), _words(23))
    return e.builder.sitofp(e.builder.sub(biased, _words(127)), _FLOATS.in_llvm)


@compiled
def registers(count: int) -> NDArray[np.float32]:
    """Zeros, aligned so that no register's place straddles two cache lines."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    return spare[-np.intp(spare.ctypes.data) // 4 % LANES :]


@inlined
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """`b` where `a` is NaN."""
    return where(a > b, a, b)


@inlined
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(b > a, a, b)


@inlined
def exp2(x: Lanes) -> Lanes:
    """For x from -120 to 120, within 4 parts in a million."""
    whole = _rounded(x)
    r = x - whole
    return _doubled(
        1 + r * (0.69312198 + r * (0.24023719 + r * (0.05591698 + r * 0.00960041))), whole
    )


@inlined
def rough_exp2(x: Lanes) -> Lanes:
    """As `exp2`, within 3.1%: a float's bits are nearly its logarithm (Schraudolph 1999)."""
    return _with_bits(x * 2**23 + (127 - 0.0437) * 2**23)


@inlined
def log(x: Lanes) -> Lanes:
    """For x from 1e-37 to 1e37, within a millionth and float32's rounding."""
    doublings = _exponent(x * math.sqrt(2))
    near_one = _doubled(x, 0 - doublings)
    r = (near_one - 1) / (near_one + 1)
    square = r * r
    return doublings * math.log(2) + r * (
        2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7)))
    )
