"""The few machine-level operations that Numba does not spell."""

from typing import Any

from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

FLOATS = types.CPointer(types.float64)
INTEGERS = types.CPointer(types.int64)
# Both generated functions take (f, n, site, value, threshold), so one call serves both.
SIGNATURE = types.float64(FLOATS, INTEGERS, types.int64, types.int64, types.float64)


def _pointer_cast(pointer_type: Any) -> Any:
    @intrinsic
    def convert(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

        return pointer_type(types.int64), generate

    return convert


def _unsigned(instruction: str) -> Any:
    @intrinsic
    def divide(typing_context: Any, numerator: Any, denominator: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return types.int64(types.int64, types.int64), generate

    return divide


def _reinterpret(given: Any, wanted: Any) -> Any:
    @intrinsic
    def convert(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(wanted))

        return wanted(given), generate

    return convert


bits_of = _reinterpret(types.float64, types.int64)
float_from = _reinterpret(types.int64, types.float64)
floats_at = _pointer_cast(FLOATS)
integers_at = _pointer_cast(INTEGERS)
# Indices are never negative, so Python's corrections for sign would be wasted.
quotient = _unsigned("udiv")
remainder = _unsigned("urem")


@intrinsic
def advance(typing_context: Any, pointer: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return pointer(pointer, types.int64), generate


@intrinsic
def call(
    typing_context: Any, address: Any, f: Any, n: Any, site: Any, value: Any, threshold: Any
) -> Any:
    """Call a jitted function by address; unlike a C callback, it can raise."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, result_type = context.call_conv, SIGNATURE.return_type
        function_type = convention.get_function_type(result_type, SIGNATURE.args)
        function = builder.inttoptr(arguments[0], function_type.as_pointer())
        status, result = convention.call_function(
            builder, function, result_type, SIGNATURE.args, arguments[1:]
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.int64, *SIGNATURE.args), generate


def address_of(jitted: Any) -> int:
    """Return the entry point of a function compiled for `SIGNATURE`."""
    result = jitted.overloads[SIGNATURE.args]
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@njit(cache=True)
def wrap(index: int, length: int) -> int:
    """Apply NumPy's rule for negative indices, and its bounds check."""
    if index < -length or index >= length:
        raise IndexError("a discrete variable takes a value that indexes out of bounds")
    return index + length if index < 0 else index
