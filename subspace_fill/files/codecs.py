"""Building blocks of a stored format: each converts one kind of value to JSON data and back, with validation.

Arrays declare their shapes by dimension names. A name that is not yet in `dimensions` is bound where it first occurs,
for the rest of the enclosing record.
"""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

type Dimensions = dict[str, int]
type Condition = Callable[[Any], Any]  # elementwise, on a number or an array


class FormatError(ValueError):
    """The data does not match the format. `path` leads to the value at fault."""

    def __init__(self, problem: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {problem}" if path else problem)
        self.problem = problem
        self.path = path


class Codec(Protocol):
    def encode_value(self, value: Any) -> Any: ...

    def decode_value(self, data: Any, dimensions: Dimensions) -> Any:
        """Raise FormatError if `data` is invalid."""


def is_positive(value: Any) -> Any:
    return np.isfinite(value) & (value > 0)


def is_nonnegative(value: Any) -> Any:
    return np.isfinite(value) & (value >= 0)


def is_any_value(value: Any) -> Any:
    return True


@dataclass(frozen=True)
class Scalar:
    """A JSON boolean, number or string of type `kind`, for which `condition` holds."""

    kind: type
    condition: Condition = is_any_value

    def encode_value(self, value: Any) -> Any:
        return self.kind(value)

    def decode_value(self, data: Any, dimensions: Dimensions) -> Any:
        if type(data) is int and not -(2**63) <= data < 2**63:
            raise FormatError("the integer does not fit 64 bits")
        # JSON does not tell 1 from 1.0, so another writer may have dropped the fraction.
        value = float(data) if self.kind is float and type(data) is int else data
        if type(value) is not self.kind or not self.condition(value):
            raise FormatError(f"{data!r:.40} is not a valid {self.kind.__name__} here")
        return value


class Array:
    """An array of `dtype`, stored as little-endian bytes in row-major order. No dimension may be empty."""

    def __init__(self, *shape: str | int, condition: Condition = np.isfinite, dtype: str = "float64") -> None:
        self.shape = shape
        self.condition = condition
        self.dtype = np.dtype(dtype)

    def encode_value(self, value: NDArray[Any]) -> Any:
        return encode_array(np.asarray(value, self.dtype))

    def decode_value(self, data: Any, dimensions: Dimensions) -> NDArray[Any]:
        match data:
            case {"dtype": self.dtype.name, "shape": list(shape), "base64": str(text)} if len(shape) == len(self.shape):
                for dimension, size in zip(self.shape, shape, strict=True):
                    _bind_dimension(dimension, size, dimensions, minimum=1)
            case _:
                raise FormatError(f"expected a {self.dtype.name} array of shape {self.shape}")
        try:
            array = (
                np.frombuffer(base64.b64decode(text), self.dtype.newbyteorder("<")).reshape(shape).astype(self.dtype)
            )
        except ValueError:
            raise FormatError(f"the bytes do not fill the shape {shape}") from None
        if not np.all(self.condition(array)):
            raise FormatError("the array holds a value that is out of range")
        return array


def encode_array(array: NDArray[Any]) -> dict[str, Any]:
    content = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "base64": content}


@dataclass(frozen=True)
class ListOf:
    """A list that decodes to a tuple. `length`, if given, is a dimension."""

    item: Codec
    length: str | int | None = None

    def encode_value(self, value: Any) -> Any:
        return [self.item.encode_value(item) for item in value]

    def decode_value(self, data: Any, dimensions: Dimensions) -> tuple[Any, ...]:
        if not isinstance(data, list):
            raise FormatError("expected a list")
        if self.length is not None:
            _bind_dimension(self.length, len(data), dimensions, minimum=0)
        return tuple(_decode_part(index, self.item, item, dimensions) for index, item in enumerate(data))


@dataclass(frozen=True)
class Nullable:
    """A value or null."""

    codec: Codec

    def encode_value(self, value: Any) -> Any:
        return None if value is None else self.codec.encode_value(value)

    def decode_value(self, data: Any, dimensions: Dimensions) -> Any:
        return None if data is None else self.codec.decode_value(data, dimensions)


@dataclass(frozen=True)
class Record:
    """An object with exactly these `fields`, which are attributes and constructor arguments of `kind`.

    Attributes:
        kind: The class of the decoded value.
        fields: In the order of decoding.
        scopes: For a field, a function of the fields before it and the dimensions, which returns dimensions to set.
        is_consistent: A test of the decoded value that no single field can make.
    """

    kind: type
    fields: Mapping[str, Codec]
    scopes: Mapping[str, Callable[[dict[str, Any], Dimensions], Dimensions]] = field(default_factory=dict)
    is_consistent: Callable[[Any], bool] = is_any_value

    def encode_value(self, value: Any) -> dict[str, Any]:
        return {name: codec.encode_value(getattr(value, name)) for name, codec in self.fields.items()}

    def decode_value(self, data: Any, dimensions: Dimensions) -> Any:
        if not isinstance(data, dict) or data.keys() != self.fields.keys():
            raise FormatError(f"expected an object with the keys {', '.join(self.fields)}")
        dimensions = dict(dimensions)
        values: dict[str, Any] = {}
        for name, codec in self.fields.items():
            if name in self.scopes:
                dimensions |= self.scopes[name](values, dimensions)
            values[name] = _decode_part(name, codec, data[name], dimensions)
        if not self.is_consistent(value := self.kind(**values)):
            raise FormatError("its fields contradict each other")
        return value


@dataclass(frozen=True)
class OneOf:
    """One of several records, named by the key "type"."""

    records: Mapping[str, Record]

    def __or__(self, records: Mapping[str, Record]) -> OneOf:
        return OneOf({**self.records, **records})

    def encode_value(self, value: Any) -> Any:
        name = next(name for name, record in self.records.items() if type(value) is record.kind)
        return {"type": name, **self.records[name].encode_value(value)}

    def decode_value(self, data: Any, dimensions: Dimensions) -> Any:
        match data:
            case {"type": str(name), **fields} if name in self.records:
                return self.records[name].decode_value(fields, dimensions)
        raise FormatError(f"expected an object whose type is one of {', '.join(self.records)}")


def _decode_part(key: str | int, codec: Codec, data: Any, dimensions: Dimensions) -> Any:
    try:
        return codec.decode_value(data, dimensions)
    except FormatError as error:
        raise FormatError(error.problem, (key, *error.path)) from None


def _bind_dimension(dimension: str | int, size: Any, dimensions: Dimensions, minimum: int) -> None:
    if type(size) is not int or size < minimum:
        raise FormatError(f"{size!r:.40} is not a valid size")
    if size != (expected := dimension if isinstance(dimension, int) else dimensions.setdefault(dimension, size)):
        raise FormatError(f"expected size {expected} ({dimension}); got {size}")
