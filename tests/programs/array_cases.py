"""For each array function: random arguments, and what NumPy gives for them.

A case's arguments are in the order that array_calls.cpp reads them. Where NumPy refuses them,
tessel must too.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
Shape = tuple[int, ...]

BOOL = ["bool"]
SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
# Floats are listed twice, so that they come up about as often as integers.
REALS = INTEGERS + 2 * FLOATS
ORDERED = BOOL + REALS
NUMBERS = REALS + COMPLEX
ALL = BOOL + NUMBERS


@dataclass
class Case:
    arguments: Sequence[Any]
    expected: Callable[[], Any]
    ulps: float = 0
    """The error allowed, in units of the result's epsilon times its magnitude or `scale`."""
    scale: float = 0
    signed_zeros: bool = False
    only_layout: bool = False


class Draw(random.Random):
    """Random types, shapes, values and layouts."""

    def coin(self) -> bool:
        return self.random() < 0.5

    def extent(self) -> int:
        return self.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7])

    def shape(self, least_rank: int = 0, most_rank: int = 4) -> Shape:
        shape = [self.extent() for _ in range(self.randint(least_rank, most_rank))]
        if 0 < len(shape) < 3 and self.random() < 0.15:  # longer than a vector register or a warp
            shape[self.randrange(len(shape))] = self.randint(30, 300)
        return tuple(shape)

    def part_of(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        if self.coin():
            return shape
        return tuple(self.choice([n, n, 1]) for n in shape[self.randint(0, len(shape)) :])

    def axis(self, x: Array) -> int:
        return self.randrange(-x.ndim, x.ndim)

    def axis_or_none(self, x: Array) -> int | None:
        return None if x.ndim == 0 or self.random() < 0.3 else self.axis(x)

    def axes(self, rank: int, count: int | None = None) -> Shape:
        chosen = self.sample(range(rank), self.randint(0, rank) if count is None else count)
        return tuple(self.choice([axis, axis - rank]) for axis in chosen)

    def dtype(self, types: Sequence[str] = ALL) -> Any:
        return np.dtype(self.choice(types))

    def dtype_or_none(self, types: Sequence[str] = ALL) -> Any:
        return self.dtype(types) if self.coin() else None

    def values(self, shape: Shape, dtype: Any, special: bool) -> Array:
        rng = np.random.default_rng(self.getrandbits(32))
        if dtype.kind == "b":
            return rng.random(shape) < 0.6
        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            plain = rng.integers(max(info.min, -6), 7, shape, dtype=dtype)
            rare = np.array([info.min, info.max, info.max // 3], dtype=dtype)
        else:
            plain = rng.normal(0, 2, shape)
            if dtype.kind == "c":
                return np.asarray(plain + 1j * rng.normal(0, 2, shape), dtype=dtype)
            rare = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 2.5, -3, 40])
        if special:
            plain = np.where(rng.random(shape) < 0.2, rng.choice(rare, shape), plain)
        return np.asarray(plain, dtype=dtype)

    def laid_out(self, x: Array) -> Array:
        """The same elements, transposed in memory, with gaps, or backwards."""
        x = np.asarray(x)
        if x.ndim == 0 or self.random() < 0.3:
            return x.copy()
        order = self.sample(range(x.ndim), x.ndim)
        steps = [self.choice([1, 1, 1, 2, -1, -2]) for _ in order]
        whole = np.zeros([x.shape[i] * abs(s) for i, s in zip(order, steps, strict=True)], x.dtype)
        view = whole[tuple(slice(None, None, s) for s in steps)].transpose(np.argsort(order))
        view[...] = x
        return view

    def array(
        self, types: Sequence[str] = ALL, shape: Shape | None = None, special: bool = False
    ) -> Array:
        shape = self.shape() if shape is None else shape
        stored = self.part_of(shape) if self.random() < 0.2 else shape
        return np.broadcast_to(
            self.laid_out(self.values(stored, self.dtype(types), special)), shape
        )

    def with_axes(self, types: Sequence[str] = ALL, least: int = 1, special: bool = False) -> Array:
        return self.array(types, self.shape(least), special)

    def number(self, types: Sequence[str] = ALL) -> Any:
        return self.values((), self.dtype(types), special=False).item()

    def indices(self, shape: Shape, length: int) -> Array:
        """Valid ones, unless the axis is empty."""
        rng = np.random.default_rng(self.getrandbits(32))
        dtype = self.dtype(["int16", "int32", "int64", "int64", "uint16"])
        low = 0 if dtype.kind == "u" else -length
        return self.laid_out(rng.integers(low, max(length, 1), shape, dtype=dtype))

    def operands(self, types: Sequence[str], special: bool = True) -> list[Any]:
        """Two that broadcast. They often have one type, and one may be a number."""
        shape = self.shape()
        first = self.array(types, self.part_of(shape), special)
        second = self.array(
            types if self.coin() else [first.dtype.name], self.part_of(shape), special
        )
        return self.sample([first, self.number(types) if self.random() < 0.25 else second], 2)


CASES: dict[str, Callable[[Draw], Case]] = {}
Maker = Callable[[Draw, str], Case]


def cases(names: str) -> Callable[[Maker], None]:
    def register(make: Maker) -> None:
        for name in names.split():
            CASES[name] = lambda d, name=name: make(d, name)  # type: ignore[misc]

    return register


def same_call(name: str, *arguments: Any, **options: Any) -> Case:
    return Case(arguments, lambda: getattr(np, name)(*arguments), **options)


def inexact(dtype: Any) -> Any:
    """Where NumPy picks the smallest float that holds an integer type, tessel picks double."""
    return dtype if dtype.kind in "fc" else np.dtype("float64")


def widened(x: Any) -> Array:
    return np.asarray(x, dtype=np.complex128 if np.iscomplexobj(x) else np.float64)


def precisely(function: Callable[..., Any], dtype: Any, *arguments: Any) -> Array:
    """Rounds the arguments to `dtype`, computes in double, and rounds the result."""
    return np.asarray(function(*(widened(np.asarray(x).astype(dtype)) for x in arguments))).astype(
        dtype
    )


def magnitude(x: Array) -> float:
    return float(np.sum(np.abs(widened(x))))


# Elementwise functions.

EXTRAS = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


@cases(
    "acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 log log10 log1p log2 reciprocal "
    "rsqrt sin sinh sqrt tan tanh"
)
def smooth(d: Draw, name: str) -> Case:
    x = d.array(SIGNED[:1] + 2 * FLOATS + ([] if name in EXTRAS else COMPLEX))
    if x.dtype.kind == "f":
        x = d.array([x.dtype.name], special=True)
    function = EXTRAS.get(name) or getattr(np, name)
    is_complex = x.dtype.kind == "c"
    # The kernels give 0 where a float's result would be subnormal.
    scale = 1 if is_complex else 1e-30
    ulps = 70 if name == "erfc" else 8  # docs/kernels.md states its error
    return Case([x], lambda: precisely(function, inexact(x.dtype), x), ulps, scale, not is_complex)


@cases("ceil floor trunc signbit")
def rounding(d: Draw, name: str) -> Case:
    return same_call(name, d.array(REALS, special=True), signed_zeros=True)


@cases("conj imag isfinite isinf isnan negative positive real round")
def exact_unary(d: Draw, name: str) -> Case:
    return same_call(name, d.array(NUMBERS, special=True), signed_zeros=True)


@cases("abs sign square")
def unary(d: Draw, name: str) -> Case:
    x = d.array(NUMBERS, special=True)
    return same_call(name, x, ulps=4 if x.dtype.kind == "c" else 0)


@cases("bitwise_invert logical_not")
def inverse(d: Draw, name: str) -> Case:
    return same_call(
        name,
        d.array(ALL if name == "logical_not" else 3 * BOOL + INTEGERS + FLOATS[:1], special=True),
    )


@cases("add subtract multiply divide equal not_equal logical_and logical_or logical_xor")
def arithmetic(d: Draw, name: str) -> Case:
    a, b = d.operands(ALL)
    if np.result_type(a, b).kind != "c":
        return same_call(name, a, b, signed_zeros=True)
    return same_call(name, *d.operands(COMPLEX + FLOATS[1:], special=False), ulps=4)


@cases("greater greater_equal less less_equal maximum minimum")
def comparison(d: Draw, name: str) -> Case:
    return same_call(name, *d.operands(ORDERED))


@cases("floor_divide remainder")
def division(d: Draw, name: str) -> Case:
    return same_call(name, *d.operands(ORDERED), signed_zeros=True)


@cases("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift")
def bitwise(d: Draw, name: str) -> Case:
    return same_call(name, *d.operands(2 * BOOL + INTEGERS))


@cases("atan2 hypot logaddexp")
def smooth_binary(d: Draw, name: str) -> Case:
    a, b = d.operands(REALS)
    dtype = inexact(np.result_type(a, b))
    return Case(
        [a, b], lambda: precisely(getattr(np, name), dtype, a, b), 8, float(name == "logaddexp")
    )


@cases("copysign nextafter")
def float_bits(d: Draw, name: str) -> Case:
    return same_call(name, *d.operands(FLOATS))


@cases("pow")
def power(d: Draw, name: str) -> Case:
    a, b = d.operands(d.choice([INTEGERS, FLOATS, FLOATS, FLOATS[1:] + COMPLEX]), special=False)
    dtype = np.result_type(a, b)
    if dtype.kind in "iu":  # NumPy refuses negative powers of integers
        return same_call(name, a, abs(b) if isinstance(b, int) else np.asarray(abs(b)))
    if dtype.kind == "f" and d.coin():
        a, b = d.operands([dtype.name])
    # For the exponent 0.5, np.pow takes a square root, which breaks the standard at -inf.
    return Case(
        [a, b],
        lambda: precisely(np.float_power, dtype, a, b),
        32 if dtype.kind == "c" else 4,
        1e-30,
    )


@cases("clip")
def clip(d: Draw, _: str) -> Case:
    x = d.array(REALS, special=True)
    same = [x.dtype.name]
    low, high = (
        d.choice([None, d.number(same), d.array(same, d.part_of(x.shape), special=True)])
        for _ in "lh"
    )
    return same_call("clip", x, low, high)


@cases("where")
def where(d: Draw, name: str) -> Case:
    a, b = d.operands(ALL)
    condition = d.array(BOOL, d.part_of(np.broadcast_shapes(np.shape(a), np.shape(b))))
    return Case(
        [condition, a, b],
        lambda: np.where(condition, *(np.asarray(x, np.result_type(a, b)) for x in (a, b))),
    )


# Creation and types.


@cases("arange")
def arange(d: Draw, name: str) -> Case:
    types = d.choice([SIGNED, ["float64"]])
    start, stop, step = d.number(types), 5 * d.number(types), d.number(types) or 1
    dtype = d.dtype_or_none(["int32", "float32"] if types == SIGNED else types)
    # NumPy steps by (start + step) - start, so its own error grows with the count.
    count = len(np.arange(start, stop, step))
    return same_call(name, start, stop, step, dtype, ulps=2 + count, scale=abs(start) + abs(stop))


@cases("linspace")
def linspace(d: Draw, _: str) -> Case:
    start, stop, count, endpoint = d.number(NUMBERS), d.number(NUMBERS), d.extent(), d.coin()
    dtype = d.dtype_or_none(COMPLEX if isinstance(start + stop, complex) else FLOATS)
    return Case(
        [start, stop, count, dtype, endpoint],
        lambda: np.linspace(start, stop, count, endpoint, dtype=dtype),
        2,
        abs(start) + abs(stop),
    )


@cases("asarray")
def asarray(d: Draw, name: str) -> Case:
    number = d.number()
    return same_call(
        name, number, d.dtype_or_none(COMPLEX if isinstance(number, complex) else SIGNED + FLOATS)
    )


@cases("empty zeros ones")
def filled(d: Draw, name: str) -> Case:
    return same_call(name, d.shape(), d.dtype(), only_layout=name == "empty")


@cases("empty_like zeros_like ones_like")
def filled_like(d: Draw, name: str) -> Case:
    return same_call(name, d.array(), d.dtype_or_none(), only_layout=name == "empty_like")


@cases("full full_like")
def full(d: Draw, name: str) -> Case:
    x = d.array()
    return same_call(
        name, x.shape if name == "full" else x, d.number([x.dtype.name]), d.dtype_or_none(COMPLEX)
    )


@cases("eye")
def eye(d: Draw, name: str) -> Case:
    return same_call(name, d.extent(), d.extent(), d.randint(-6, 6), d.dtype())


@cases("tril triu")
def triangle(d: Draw, name: str) -> Case:
    return same_call(name, d.with_axes(least=2, special=True), d.randint(-4, 4))


@cases("meshgrid")
def meshgrid(d: Draw, _: str) -> Case:
    vectors, ij = [d.array(shape=(n,)) for n in d.shape(1)], d.coin()
    return Case([ij, *vectors], lambda: np.meshgrid(*vectors, indexing="ij" if ij else "xy"))


@cases("astype")
def astype(d: Draw, name: str) -> Case:
    x = d.array(special=True)
    if x.dtype.kind == "c":
        return same_call(name, x, d.dtype(BOOL + COMPLEX))
    dtype = d.dtype()
    if x.dtype.kind == "f" and dtype.kind in "iu":  # NumPy's result is undefined out of range
        x = np.asarray(abs(d.array(FLOATS)))
    return same_call(name, x, dtype)


@cases("result_type")
def result_type(d: Draw, _: str) -> Case:
    arguments = d.sample(
        [d.array(shape=()), d.array(shape=(1,)), d.choice([d.number(), d.array()])], 3
    )
    return Case(arguments, lambda: np.zeros(1, np.result_type(*arguments)))


@cases("can_cast")
def can_cast(d: Draw, name: str) -> Case:
    return same_call(name, d.dtype(), d.dtype())


@cases("isdtype")
def isdtype(d: Draw, name: str) -> Case:
    kinds = "bool,signed integer,unsigned integer,integral,real floating,complex floating,numeric"
    return same_call(name, d.dtype(), d.choice(kinds.split(",")))


@cases("finfo")
def finfo(d: Draw, _: str) -> Case:
    dtype = d.dtype(FLOATS + COMPLEX)
    f = np.finfo(dtype)
    return Case([dtype], lambda: np.array([f.bits, f.eps, f.max, f.min, f.smallest_normal], float))


@cases("iinfo")
def iinfo(d: Draw, _: str) -> Case:
    i = np.iinfo(d.dtype(INTEGERS))
    return Case([i.dtype], lambda: np.array([i.bits, i.max, i.min], i.dtype))


# Manipulation.


@cases("broadcast_arrays")
def broadcast_arrays(d: Draw, name: str) -> Case:
    shape = d.shape()
    return same_call(
        name,
        *(d.array(shape=d.part_of(shape)) for _ in "ab"),
        d.array(shape=d.choice([(), (), d.shape()])),
    )


@cases("broadcast_to")
def broadcast_to(d: Draw, name: str) -> Case:
    shape = d.shape()
    return same_call(name, d.array(shape=d.choice([d.part_of(shape)] * 4 + [d.shape()])), shape)


def resized(shape: Shape, axis: int, extent: int) -> Shape:
    changed = list(shape)
    changed[axis] = extent
    return tuple(changed)


@cases("concat")
def concat(d: Draw, _: str) -> Case:
    x = d.with_axes()
    axis = d.axis_or_none(x)
    parts = [x, d.array(shape=resized(x.shape, axis or 0, d.extent())), x][: d.randint(1, 3)]
    return Case([axis, *parts], lambda: np.concat(parts, axis))


@cases("stack")
def stack(d: Draw, _: str) -> Case:
    x = d.array()
    axis, parts = d.randint(-x.ndim - 1, x.ndim), [x, d.array(shape=x.shape), x][: d.randint(1, 3)]
    return Case([axis, *parts], lambda: np.stack(parts, axis))


@cases("unstack")
def unstack(d: Draw, _: str) -> Case:
    x = d.with_axes()
    axis = d.axis(x)
    return Case([x, axis], lambda: np.unstack(x, axis=axis))


@cases("expand_dims")
def expand_dims(d: Draw, name: str) -> Case:
    x = d.array()
    return same_call(name, x, d.randint(-x.ndim - 2, x.ndim + 1))


@cases("squeeze")
def squeeze(d: Draw, name: str) -> Case:
    x = d.array(shape=tuple(d.choice([1, n]) for n in d.shape()))
    return same_call(name, x, d.choice([None, d.axes(x.ndim)]))


@cases("flip")
def flip(d: Draw, name: str) -> Case:
    x = d.array()
    return same_call(name, x, d.choice([None, d.axes(x.ndim)]))


@cases("moveaxis")
def moveaxis(d: Draw, name: str) -> Case:
    x = d.array()
    source = d.axes(x.ndim)
    return same_call(name, x, source, d.axes(x.ndim, len(source)))


@cases("permute_dims")
def permute_dims(d: Draw, name: str) -> Case:
    x = d.array()
    return same_call(name, x, d.choice([None, *[d.axes(x.ndim, x.ndim)] * 3]))


@cases("matrix_transpose")
def matrix_transpose(d: Draw, name: str) -> Case:
    return same_call(name, d.with_axes())


@cases("reshape")
def reshape(d: Draw, name: str) -> Case:
    x = d.array()
    extents = d.sample([*x.shape, 1], x.ndim + 1)
    cut = d.randint(0, len(extents))
    return same_call(name, x, (*extents[:cut], d.choice([-1, math.prod(extents[cut:]), 2])))


@cases("repeat")
def repeat(d: Draw, name: str) -> Case:
    x = d.array()
    axis = d.axis_or_none(x)
    length = d.choice([1, x.size if axis is None else x.shape[axis]])
    return same_call(name, x, d.choice([d.randint(0, 3), abs(d.array(SIGNED, (length,)))]), axis)


@cases("roll")
def roll(d: Draw, name: str) -> Case:
    x = d.with_axes()
    axes = d.axes(x.ndim) or None
    shifts = tuple(d.randint(-9, 9) for _ in range(len(axes) if axes and d.coin() else 1))
    return same_call(name, x, shifts, axes)


@cases("tile")
def tile(d: Draw, name: str) -> Case:
    return same_call(name, d.array(), tuple(d.choice([0, 1, 1, 2, 2, 3]) for _ in d.shape()))


@cases("pad")
def pad(d: Draw, _: str) -> Case:
    x = d.array(shape=d.shape(1, 3))
    widths = [(d.extent(), d.extent()) for _ in range(d.choice([1, x.ndim]))]
    mode, value = d.randrange(4), d.number([x.dtype.name])
    options: Any = {"mode": ["constant", "edge", "reflect", "wrap"][mode]}
    options |= {"constant_values": value} if mode == 0 else {}
    return Case([x, sum(widths, ()), mode, value], lambda: np.pad(x, widths, **options))


# Indexing.


def subscripts(d: Draw, shape: Shape) -> tuple[Any, ...]:
    """Integers, slices, new axes and an ellipsis, and mostly arrays and masks too."""
    kinds = d.choice(["isssn", "isssnaaam", "sa"])
    index_shape = d.shape(0, 2)
    chosen: list[Any] = []
    axis, has_ellipsis = 0, False
    while axis < len(shape) and (has_ellipsis or d.random() < 0.85):
        n, kind = shape[axis], d.choice(kinds)
        if not has_ellipsis and d.random() < 0.15:
            chosen.append(...)
            axis, has_ellipsis = d.randint(axis, len(shape)), True
        elif kind == "n":
            chosen.extend([] if any(c is None for c in chosen) else [None])
        elif kind == "m":
            rank = d.randint(1, len(shape) - axis)
            chosen.append(d.array(BOOL, shape[axis : axis + rank]))
            axis += rank
        else:
            start, stop = (d.choice([None, d.randint(-n - 2, n + 2)]) for _ in "ab")
            chosen.append(
                d.randint(-n, max(n - 1, 0)) if kind == "i"
                else d.indices(d.part_of(index_shape), n) if kind == "a" and n > 0
                else slice(start, stop, d.choice([None, 1, 2, 3, -1, -2]))
            )  # fmt: skip
            axis += 1
    return tuple(chosen)


@cases("getitem")
def getitem(d: Draw, _: str) -> Case:
    x = d.with_axes(least=d.choice([0, 4]))
    key = subscripts(d, x.shape)
    return Case([x, *key], lambda: x[key])


@cases("setitem")
def setitem(d: Draw, _: str) -> Case:
    x = d.laid_out(d.with_axes(least=d.choice([0, 4])))
    key = subscripts(d, x.shape)
    try:
        places = np.asarray(np.arange(x.size).reshape(x.shape)[key])
    except IndexError:
        places = np.arange(0)
    # If an index repeats, a GPU may keep any of the values.
    same = [x.dtype.name]
    has_repeats = len(np.unique(places)) < places.size
    value = (
        d.number(same)
        if has_repeats or d.random() < 0.3
        else d.array(same, d.part_of(places.shape))
    )

    def expected() -> Array:
        y = x.copy()
        y[key] = value
        return y

    return Case([x, value, *key], expected)


def filled_array(d: Draw, types: Sequence[str] = ALL) -> Array:
    return d.array(types, tuple(max(n, 1) for n in d.shape(1)))


@cases("take")
def take(d: Draw, name: str) -> Case:
    x = filled_array(d)
    axis = d.axis(x)
    indices = d.indices(d.shape(0, 2), x.shape[axis] + d.choice([0, 0, 0, 1]))
    return same_call(name, x, indices, None if x.ndim == 1 and d.coin() else axis)


@cases("take_along_axis")
def take_along_axis(d: Draw, name: str) -> Case:
    x = filled_array(d)
    axis = d.axis(x)
    shape = tuple(d.extent() if n == 1 else d.choice([n, n, 1]) for n in x.shape)
    return same_call(name, x, d.indices(resized(shape, axis, d.extent()), x.shape[axis]), axis)


def combined(x: Array, key: Any, updates: Any, mode: int) -> Array:
    y = widened(x).copy() if x.dtype.kind in "fc" else x.copy()
    updates = np.broadcast_to(np.asarray(updates, x.dtype), y[key].shape)
    if mode == 0:
        np.put(y := np.ascontiguousarray(y), np.arange(y.size).reshape(y.shape)[key], updates)
    else:
        [np.add, np.minimum, np.maximum][mode - 1].at(y, key, updates)
    return y.astype(x.dtype)


@cases("scatter scatter_along_axis")
def scatter(d: Draw, name: str) -> Case:
    mode = d.randrange(4)
    x = filled_array(d, ALL if mode < 2 else ORDERED)
    axis = d.randrange(x.ndim)
    if name == "scatter":
        indices = d.indices(d.shape(0, 2), x.shape[axis])
        key = [*[slice(None)] * axis, indices]
    else:
        indices = d.indices(resized(x.shape, axis, d.extent()), x.shape[axis])
        key = list(np.indices(indices.shape, sparse=True))
        key[axis] = indices
    updates = d.array([x.dtype.name], d.part_of(x[tuple(key)].shape))
    case = Case([x, indices, updates, axis, mode], lambda: combined(x, tuple(key), updates, mode))
    if mode == 1:  # each addition rounds a partial sum, which is in float for float16
        case.ulps = 1 if x.dtype == "float16" else 1 + indices.size / 2
        case.scale = np.max(combined(abs(widened(x)), tuple(key), abs(widened(updates)), mode))
    return case


@cases("segment_sum segment_mean segment_min segment_max")
def segments(d: Draw, name: str) -> Case:
    x = d.with_axes(ALL if name in ("segment_sum", "segment_mean") else REALS)
    count = d.randint(1, 4)
    groups = abs(d.indices(x.shape[:1], count)) % count

    def combine(rows: Array) -> Array:
        if name == "segment_sum":
            return total(np.sum, rows, axis=0)
        if name == "segment_mean":
            return precisely(lambda t: t.sum(0) / len(t), inexact(x.dtype), rows)
        limits = (
            (-np.inf, np.inf)
            if x.dtype.kind == "f"
            else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        )
        return (
            rows.min(0, initial=limits[1])
            if name == "segment_min"
            else rows.max(0, initial=limits[0])
        )

    return Case(
        [x, groups, count],
        lambda: np.stack([combine(x[groups == k]) for k in range(count)]),
        2,
        magnitude(x),
    )


# Statistics.


def total(function: Callable[..., Any], x: Array, dtype: Any = None, **options: Any) -> Array:
    result = np.dtype(dtype or x.dtype)
    if result.kind in "fc":
        return precisely(lambda t: function(t, **options), result, x)
    return function(x, dtype=dtype, **options)


def terms(d: Draw, name: str, shape: Shape) -> tuple[Array, Any, float, float]:
    """An array, a type to combine it in, and the error that rounding each step allows."""
    x = d.array(shape=shape)
    dtype = d.dtype_or_none({"c": COMPLEX, "f": FLOATS + COMPLEX}.get(x.dtype.kind, INTEGERS))
    if "sum" in name:
        return x, dtype, 2, magnitude(x)
    if x.dtype.kind in "fc":  # factors near 1, whose product stays in range
        x = d.laid_out((1 + x / 32).astype(x.dtype))
    return x, dtype, 2 + x.size, 0


@cases("sum prod")
def sums(d: Draw, name: str) -> Case:
    x, dtype, ulps, scale = terms(d, name, d.shape())
    axes, keep = d.choice([None, d.axes(x.ndim), d.axes(x.ndim)]), d.coin()
    return Case(
        [x, axes, keep, dtype],
        lambda: total(getattr(np, name), x, dtype, axis=axes, keepdims=keep),
        ulps,
        scale,
    )


@cases("cumulative_sum cumulative_prod")
def cumulative(d: Draw, name: str) -> Case:
    x, dtype, ulps, scale = terms(d, name, d.shape(1))
    axis, initial = d.axis(x), d.coin()
    return Case(
        [x, axis, dtype, initial],
        lambda: total(getattr(np, name), x, dtype, axis=axis, include_initial=initial),
        ulps,
        scale,
    )


@cases("all any amax amin count_nonzero")
def exact_reduction(d: Draw, name: str) -> Case:
    x = d.array(ORDERED if name in ("amax", "amin") else ALL, special=d.coin())
    axes, keep = d.choice([None, d.axes(x.ndim), d.axes(x.ndim)]), d.coin()
    return Case([x, axes, keep], lambda: getattr(np, name)(x, axis=axes, keepdims=keep))


@cases("mean variance stddev")
def moments(d: Draw, name: str) -> Case:
    x = d.array()
    axes, keep = d.choice([None, d.axes(x.ndim), d.axes(x.ndim)]), d.coin()
    dtype = inexact(x.dtype)
    if name == "mean":
        return Case(
            [x, axes, keep], lambda: np.mean(widened(x), axes, keepdims=keep).astype(dtype), 4, 4
        )
    correction, function = d.choice([0, 1, 0.5]), np.var if name == "variance" else np.std
    return Case(
        [x, axes, keep, correction],
        lambda: function(widened(x), axes, ddof=correction, keepdims=keep).astype(
            np.finfo(dtype).dtype
        ),
        8,
        4,
    )


@cases("diff")
def diff(d: Draw, _: str) -> Case:
    x = d.with_axes()
    axis, n = d.axis(x), d.randint(1, 3)
    ends = [
        d.array([x.dtype.name], resized(x.shape, axis, d.extent())) if d.coin() else None
        for _ in "pa"
    ]
    given = {
        key: end for key, end in zip(["prepend", "append"], ends, strict=True) if end is not None
    }
    return Case([x, axis, n, *ends], lambda: np.diff(x, n, axis, **given))


# Sorting, searching and sets.


@cases("argmax argmin")
def arg_best(d: Draw, name: str) -> Case:
    x = d.array(d.choice([ORDERED, INTEGERS]), special=d.random() < 0.8)
    axis, keep = d.axis_or_none(x), d.coin()
    return Case([x, axis, keep], lambda: getattr(np, name)(x, axis, keepdims=keep))


def stable_order(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


@cases("sort argsort topk")
def sort(d: Draw, name: str) -> Case:
    x = d.with_axes(ORDERED, special=True)
    axis, descending = d.axis(x), d.coin()
    order = stable_order(x, axis, descending)
    if name != "topk":
        return Case(
            [x, axis, descending],
            lambda: np.take_along_axis(x, order, axis) if name == "sort" else order,
        )
    k = d.randint(0, x.shape[axis])
    top = order.take(np.arange(k), axis)
    return Case([x, k, axis, descending], lambda: (np.take_along_axis(x, top, axis), top))


@cases("searchsorted")
def searchsorted(d: Draw, _: str) -> Case:
    x = d.array(REALS, d.shape(1, 1), special=True)
    x, sorter = (x, np.argsort(x)) if d.coin() else (d.laid_out(np.sort(x)), None)
    keys, right = d.array(d.choice([[x.dtype.name], REALS]), special=True), d.coin()
    return Case(
        [x, keys, right, sorter],
        lambda: np.searchsorted(x, keys, "right" if right else "left", sorter),
    )


@cases("nonzero")
def nonzero(d: Draw, name: str) -> Case:
    return same_call(name, d.array(special=True))


@cases("unique_all unique_counts unique_inverse unique_values")
def unique(d: Draw, name: str) -> Case:
    x = d.laid_out(np.round(d.array(NUMBERS, special=True)) if d.random() < 0.9 else d.array(BOOL))
    if name == "unique_values":  # NumPy's need not be sorted
        return Case([x], lambda: np.unique_counts(x).values)
    if name == "unique_inverse":  # and this one numbers NaNs in no fixed order
        return Case([x], lambda: np.unique_all(x)[::2])
    return same_call(name, x)


# Products.


def product(function: Callable[..., Any], factors: list[Array], arguments: list[Any]) -> Case:
    dtype = np.result_type(*factors)
    if dtype.kind not in "fc":
        return Case(arguments, lambda: function(*(x.astype(dtype) for x in factors)))
    bound = function(*(abs(widened(x)) for x in factors))
    return Case(
        arguments, lambda: precisely(function, dtype, *factors), 4, float(np.max(bound, initial=0))
    )


@cases("matmul")
def matmul(d: Draw, name: str) -> Case:
    batch, (m, k, n) = tuple(min(n, 3) for n in d.shape(0, 2)), (d.extent() for _ in "mkn")
    a = d.array(shape=(k,) if d.random() < 0.2 else (*d.part_of(batch), m, k))
    if d.random() < 0.1:
        return same_call(name, a, d.array(shape=(k + 1, n)))
    b = d.array(
        d.choice([[a.dtype.name], ALL]), (k,) if d.random() < 0.2 else (*d.part_of(batch), k, n)
    )
    return product(np.matmul, [a, b], [a, b])


@cases("tensordot")
def tensordot(d: Draw, _: str) -> Case:
    a = d.array(shape=d.shape(0, 3))
    of_a = d.axes(a.ndim)
    shape = [d.extent() for _ in range(len(of_a) + d.randint(0, 2))]
    of_b = d.axes(len(shape), len(of_a))
    for i, j in zip(of_a, of_b, strict=True):
        shape[j] = a.shape[i]
    b = d.array(shape=tuple(shape))
    return product(lambda x, y: np.tensordot(x, y, (of_a, of_b)), [a, b], [a, b, of_a, of_b])


@cases("vecdot")
def vecdot(d: Draw, _: str) -> Case:
    a = d.with_axes()
    axis = d.randint(-a.ndim, -1)
    b = d.array(shape=(*d.part_of(a.shape[:axis]), *a.shape[axis:]))
    return product(lambda x, y: np.vecdot(x, y, axis=axis), [a, b], [a, b, axis])


@cases("einsum")
def einsum(d: Draw, _: str) -> Case:
    extents = {letter: d.extent() for letter in "ijKl"}
    batch = tuple(min(n, 3) for n in d.shape(0, 2))
    dots = d.choice(["", "..."])
    words = ["".join(d.choices("ijKl", k=d.randint(0, 3))) for _ in range(d.randint(1, 3))]
    types = d.choice([ALL, [d.choice(ALL)]])
    operands = [
        d.array(types, (*(d.part_of(batch) if dots else ()), *(extents[c] for c in word)))
        for word in words
    ]
    equation = ",".join(dots + word for word in words)
    if d.random() < 0.7:
        letters = sorted(set("".join(words)))
        equation += "->" + "".join(d.sample(letters, d.randint(0, len(letters)))) + dots
    return product(lambda *x: np.einsum(equation, *x), operands, [equation, *operands])
