"""Translates a jaxpr with symbolic dimensions to ONNX nodes, one primitive at a time.

To support another primitive, add it to `_ELEMENTWISE` or `_REDUCTIONS`, or add a method named
`_translate_PRIMITIVE`. A method takes the equation's operands and keyword parameters.
"""

import ast
import string
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from exf_jax.export.onnx.builder import GraphBuilder, Value

Dimension = Any
"""An integer, or one of JAX's symbolic expressions."""

_ELEMENTWISE = {
    **{
        name: name.capitalize()
        for name in (
            *("abs", "add", "and", "asinh", "cos", "div", "erf", "exp", "log", "max", "min", "mul"),
            *("neg", "not", "or", "pow", "sign", "sin", "sinh", "sqrt", "sub", "tanh"),
        )
    },
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
    "logistic": "Sigmoid",
    "copy": "Identity",
    "stop_gradient": "Identity",
}
_COMPOSITE_ELEMENTWISE = {
    *("convert_element_type", "erfc", "integer_pow", "ne", "rsqrt", "select_n", "square")
}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}
# Primitives that call another jaxpr, and the parameter that holds it.
_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "jit": "jaxpr"}
_DIMENSION_OPERATORS = {ast.Add: "Add", ast.Mult: "Mul", ast.Pow: "Pow", ast.Sub: "Sub"}
_DIMENSION_FUNCTIONS = {"max": "Max", "min": "Min", "mod": "Mod"}


class UnsupportedPrimitiveError(NotImplementedError):
    """The jaxpr has a primitive, or a form of one, that has no translation."""


class _Tensor(NamedTuple):
    """A value whose broadcast is deferred: `shape` broadcasts to the shape of its JAX variable."""

    value: Value
    shape: tuple[Dimension, ...]


class JaxprTranslator:
    """Adds a jaxpr's equations to a graph.

    Args:
        builder: The graph.
        dimensions: For each symbolic variable's name, its size as an int64 tensor of shape `[1]`.
    """

    def __init__(self, builder: GraphBuilder, dimensions: Mapping[str, Value]) -> None:
        self._builder = builder
        self._node = builder.add_node
        self._dimensions = dimensions

    def translate(self, jaxpr: ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
        """Returns the outputs of `jaxpr` for its flattened `inputs`.

        Raises:
            UnsupportedPrimitiveError: If an equation has no translation. The message names it.
        """
        operands = [_Tensor(x, aval.shape) for x, aval in zip(inputs, jaxpr.in_avals, strict=True)]
        results = zip(self._inline_jaxpr(jaxpr, operands), jaxpr.out_avals, strict=True)
        return [self._expand_tensor(tensor, aval.shape) for tensor, aval in results]

    def _inline_jaxpr(self, closed: ClosedJaxpr, operands: Sequence[_Tensor]) -> list[_Tensor]:
        jaxpr = closed.jaxpr
        constants = [_Tensor(self._builder.add_constant(x), np.shape(x)) for x in closed.consts]
        tensors = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *operands), strict=True))

        def read_atom(atom: Any) -> _Tensor:
            if not isinstance(atom, Literal):
                return tensors[atom]
            aval: Any = atom.aval
            array = np.asarray(atom.val, aval.dtype)
            return _Tensor(self._builder.add_constant(array), array.shape)

        for equation in jaxpr.eqns:
            results = self._inline_equation(equation, list(map(read_atom, equation.invars)))
            tensors.update(zip(equation.outvars, results, strict=True))
        return list(map(read_atom, jaxpr.outvars))

    def _inline_equation(self, equation: JaxprEqn, operands: list[_Tensor]) -> list[_Tensor]:
        name, params = equation.primitive.name, equation.params
        input_types: list[Any] = [variable.aval for variable in equation.invars]
        output_types: list[Any] = [variable.aval for variable in equation.outvars]
        if name in _CALLS:
            return self._inline_jaxpr(params[_CALLS[name]], operands)
        if name == "broadcast_in_dim":
            return [self._insert_axes(operands[0], len(params["shape"]), **params)]

        if name in _ELEMENTWISE or name in _COMPOSITE_ELEMENTWISE:  # ONNX broadcasts implicitly.
            values = [operand.value for operand in operands]
            shapes = [jax.lax.broadcast_shapes(*(operand.shape for operand in operands))]
        else:
            pairs = zip(operands, input_types, strict=True)
            values = [self._expand_tensor(operand, aval.shape) for operand, aval in pairs]
            shapes = [aval.shape for aval in output_types]

        if name in _ELEMENTWISE:
            results = self._node(_ELEMENTWISE[name], *values)
        elif name in _REDUCTIONS:
            axes = np.array(params["axes"], np.int64)
            results = self._node(_REDUCTIONS[name], *values, axes, keepdims=0)
        elif method := getattr(self, f"_translate_{name.replace('-', '_')}", None):
            results = method(*values, **params, inputs=input_types, output=output_types[0])
        else:
            raise UnsupportedPrimitiveError(name)
        return list(map(_Tensor, [results] if isinstance(results, Value) else results, shapes))

    # Shapes.

    def _insert_axes(
        self, operand: _Tensor, rank: int, broadcast_dimensions: Sequence[int], **_: Any
    ) -> _Tensor:
        if not operand.shape:
            return operand
        sizes = dict(zip(broadcast_dimensions[-len(operand.shape) :], operand.shape, strict=True))
        # Leading axes are left to implicit broadcasting, so a bias stays a vector that fuses.
        axes = range(min(sizes), rank)
        new_axes = [index for index, axis in enumerate(axes) if axis not in sizes]
        value = self._node("Unsqueeze", operand.value, new_axes) if new_axes else operand.value
        return _Tensor(value, tuple(sizes.get(axis, 1) for axis in axes))

    def _expand_tensor(self, tensor: _Tensor, shape: Sequence[Dimension]) -> Value:
        if tensor.shape == tuple(shape):
            return tensor.value
        return self._node("Expand", tensor.value, self._build_shape(shape))

    def _build_shape(self, sizes: Sequence[Dimension]) -> Value:
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return self._builder.add_constant(np.array(sizes, np.int64))
        # The text is the public form of a symbolic size: `jax.export.symbolic_shape` parses it.
        expressions = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes)
        return self._node("Concat", *map(self._build_dimension, expressions), axis=0)

    def _build_dimension(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Constant(value):
                return self._builder.add_constant([value])
            case ast.Name(name):
                return self._dimensions[name]
            case ast.UnaryOp(ast.USub(), operand):
                return self._node("Neg", self._build_dimension(operand))
            case ast.BinOp(left, operator, right):
                operands = map(self._build_dimension, (left, right))
                return self._node(_DIMENSION_OPERATORS[type(operator)], *operands)
            case ast.Call(ast.Name(name), arguments) if name in _DIMENSION_FUNCTIONS:
                return self._node(
                    _DIMENSION_FUNCTIONS[name], *map(self._build_dimension, arguments)
                )
        raise UnsupportedPrimitiveError(f"the symbolic size {ast.unparse(expression)}")

    def _translate_dim_as_value(self, *, dim: Dimension, output: Any, **_: Any) -> Value:
        return self._builder.add_cast(self._node("Squeeze", self._build_shape([dim])), output.dtype)

    def _translate_iota(self, *, dimension: int, output: Any, **_: Any) -> Value:
        size = output.shape[dimension]
        indices = self._node("Range", 0, self._node("Squeeze", self._build_shape([size])), 1)
        vector = _Tensor(self._builder.add_cast(indices, output.dtype), (size,))
        return self._expand_tensor(
            self._insert_axes(vector, output.ndim, [dimension]), output.shape
        )

    def _translate_reshape(
        self, x: Value, *, output: Any, dimensions: Sequence[int] | None = None, **_: Any
    ) -> Value:
        if dimensions is not None:
            x = self._translate_transpose(x, permutation=dimensions)
        return self._node("Reshape", x, self._build_shape(output.shape), allowzero=1)

    def _translate_squeeze(self, x: Value, *, dimensions: Sequence[int], **_: Any) -> Value:
        return self._node("Squeeze", x, dimensions)

    def _translate_transpose(self, x: Value, *, permutation: Sequence[int], **_: Any) -> Value:
        return self._node("Transpose", x, perm=list(map(int, permutation)))

    # Slices and concatenations.

    def _translate_concatenate(self, *parts: Value, dimension: int, **_: Any) -> Value:
        return self._node("Concat", *parts, axis=int(dimension))

    def _translate_split(
        self, x: Value, *, sizes: Sequence[Dimension], axis: int, **_: Any
    ) -> list[Value]:
        shape = self._build_shape(sizes)
        return self._builder.add_multi_output_node(len(sizes), "Split", x, shape, axis=int(axis))

    def _translate_slice(
        self, x: Value, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any
    ) -> Value:
        rank = len(start_indices)
        arguments = (start_indices, limit_indices, range(rank), strides or [1] * rank)
        return self._node("Slice", x, *map(self._build_shape, arguments))

    def _translate_rev(self, x: Value, *, dimensions: Sequence[int], **_: Any) -> Value:
        backward, end = [-1] * len(dimensions), [np.iinfo(np.int64).min] * len(dimensions)
        return self._node("Slice", x, backward, end, dimensions, backward)

    def _translate_pad(self, x: Value, fill: Value, *, padding_config: Any, **_: Any) -> Value:
        before, after, interior = zip(*padding_config, strict=True)
        if any(size != 0 for size in interior):
            raise UnsupportedPrimitiveError("pad with interior padding")
        return self._node("Pad", x, self._build_shape(before + after), fill)

    def _translate_gather(
        self,
        x: Value,
        indices: Value,
        *,
        dimension_numbers: jax.lax.GatherDimensionNumbers,
        slice_sizes: Sequence[Dimension],
        inputs: Any,
        output: Any,
        **_: Any,
    ) -> Value:
        """Supports the two forms that indexing produces: one slice, and a look-up of rows."""
        node, axes = self._node, dimension_numbers.start_index_map
        indices = self._builder.add_cast(indices, np.int64)
        if inputs[1].ndim == 1:
            ends = node("Add", indices, self._build_shape([slice_sizes[axis] for axis in axes]))
            x = node("Slice", x, indices, ends, axes)
            # The slices of the remaining axes start at zero.
            shortened = [
                axis
                for axis, size in enumerate(inputs[0].shape)
                if axis not in axes and slice_sizes[axis] != size
            ]
            if shortened:
                sizes = self._build_shape([slice_sizes[axis] for axis in shortened])
                x = node("Slice", x, [0] * len(shortened), sizes, shortened)
            return self._translate_reshape(x, output=output)
        row_axes = tuple(range(inputs[1].ndim - 1, output.ndim))
        is_row_lookup = dimension_numbers == jax.lax.GatherDimensionNumbers(row_axes, (0,), (0,))
        if not is_row_lookup or tuple(slice_sizes[1:]) != inputs[0].shape[1:]:
            raise UnsupportedPrimitiveError(f"gather with {dimension_numbers}")
        return node("Gather", x, node("Squeeze", indices, [-1]))

    def _translate_scatter_add(
        self,
        x: Value,
        indices: Value,
        updates: Value,
        *,
        dimension_numbers: jax.lax.ScatterDimensionNumbers,
        inputs: Any,
        **_: Any,
    ) -> Value:
        """Supports the form of `jax.ops.segment_sum`."""
        row_axes = tuple(range(1, inputs[0].ndim))
        if dimension_numbers != jax.lax.ScatterDimensionNumbers(row_axes, (0,), (0,)):
            raise UnsupportedPrimitiveError(f"scatter-add with {dimension_numbers}")
        # ScatterND would be shorter, but onnxruntime's threads race on its repeated indices.
        indices = self._node("Reshape", indices, [-1] + [1] * len(row_axes))
        indices = self._node("Expand", indices, self._node("Shape", updates))
        return self._node("ScatterElements", x, indices, updates, reduction="add")

    # Arithmetic.

    def _translate_dot_general(
        self, left: Value, right: Value, *, dimension_numbers: Any, inputs: Any, **_: Any
    ) -> Value:
        (left_inner, right_inner), (left_batch, right_batch) = dimension_numbers
        left_rank, right_rank = (aval.ndim for aval in inputs)
        is_matrix_product = (*left_inner, *right_inner) == (left_rank - 1, 0) and right_rank == 2
        if is_matrix_product and not left_batch:
            return self._node("MatMul", left, right)
        left_axes = string.ascii_lowercase[:left_rank]
        shared = dict(zip((*right_inner, *right_batch), (*left_inner, *left_batch), strict=True))
        right_axes = [
            left_axes[shared[axis]] if axis in shared else string.ascii_lowercase[left_rank + axis]
            for axis in range(right_rank)
        ]
        output_axes = [left_axes[axis] for axis in left_batch]
        output_axes += sorted(set(left_axes) ^ set(right_axes))
        equation = f"{left_axes},{''.join(right_axes)}->{''.join(output_axes)}"
        return self._node("Einsum", left, right, equation=equation)

    def _translate_convert_element_type(
        self, x: Value, *, inputs: Any, output: Any, **_: Any
    ) -> Value:
        return x if inputs[0].dtype == output.dtype else self._builder.add_cast(x, output.dtype)

    def _translate_select_n(self, condition: Value, *cases: Value, inputs: Any, **_: Any) -> Value:
        if inputs[0].dtype != bool:
            raise UnsupportedPrimitiveError("select_n with an integer index")
        return self._node("Where", condition, cases[1], cases[0])

    def _translate_erfc(self, x: Value, *, output: Any, **_: Any) -> Value:
        return self._node("Sub", np.ones((), output.dtype), self._node("Erf", x))

    def _translate_integer_pow(self, x: Value, *, y: int, **_: Any) -> Value:
        return self._node("Pow", x, y)

    def _translate_ne(self, left: Value, right: Value, **_: Any) -> Value:
        return self._node("Not", self._node("Equal", left, right))

    def _translate_rsqrt(self, x: Value, **_: Any) -> Value:
        return self._node("Reciprocal", self._node("Sqrt", x))

    def _translate_square(self, x: Value, **_: Any) -> Value:
        return self._node("Mul", x, x)
