"""A thin layer over `onnx.helper` that appends nodes to a graph."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET = 20

Value = str
"""The name of a tensor in the graph."""
Operand = Value | np.ndarray | np.generic | int | Sequence[int]
"""A tensor or a constant. Python integers become int64, and floats need a NumPy type."""


class GraphBuilder:
    """Builds `model`. Equal constants and equal nodes are added only once."""

    def __init__(self, name: str) -> None:
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(
            helper.make_graph([], name, [], []),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
        )
        self._graph = self.model.graph
        self._counter = itertools.count()
        self._constants: dict[Hashable, Value] = {}
        # One map for each enclosing subgraph, because a branch's nodes are invisible outside it.
        self._nodes: ChainMap[Hashable, list[Value]] = ChainMap()

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> Value:
        """Adds a node, and returns its output."""
        return self.add_multi_output_node(1, operator, *operands, **attributes)[0]

    def add_multi_output_node(
        self, output_count: int, operator: str, *operands: Operand, **attributes: Any
    ) -> list[Value]:
        inputs = [x if isinstance(x, Value) else self.add_constant(x) for x in operands]
        key = (operator, *inputs, repr(attributes))
        if key not in self._nodes:
            self._nodes[key] = [self._make_name(operator) for _ in range(output_count)]
            self._graph.node.append(
                helper.make_node(operator, inputs, self._nodes[key], **attributes)
            )
        return self._nodes[key]

    def add_constant(self, value: Any) -> Value:
        array = np.asarray(value)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.add_initializer(self._make_name("constant"), array)
        return self._constants[key]

    def add_initializer(self, name: str, array: np.ndarray) -> Value:
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def add_input(
        self, name: str, dtype: DTypeLike, shape: Sequence[int | str], optional: bool = False
    ) -> Value:
        type_proto = helper.make_tensor_type_proto(to_onnx_dtype(dtype), shape)
        if optional:
            type_proto = helper.make_optional_type_proto(type_proto)
        self.model.graph.input.append(helper.make_value_info(name, type_proto))
        return name

    def add_output(
        self, name: str, value: Value, dtype: DTypeLike, shape: Sequence[int | str] | None
    ) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, to_onnx_dtype(dtype), shape))

    def add_cast(self, value: Operand, dtype: DTypeLike) -> Value:
        return self.add_node("Cast", value, to=to_onnx_dtype(dtype))

    def add_optional_branch(
        self, optional: Value, dtype: DTypeLike, transform: Callable[[Value], Value], default: Value
    ) -> Value:
        """Returns `transform(optional)` if the caller passes that input, and else `default`."""
        return self.add_node(
            "If",
            self.add_node("OptionalHasElement", optional),
            then_branch=self._build_branch(
                dtype, lambda: transform(self.add_node("OptionalGetElement", optional))
            ),
            else_branch=self._build_branch(dtype, lambda: default),
        )

    def add_assertion(self, value: Value, violations: Value, message: str) -> Value:
        """Returns `value`, and fails the run with `message` if any of `violations` is true.

        ONNX has no assertion. An out-of-bounds index fails the run, and the error quotes the node's
        name.
        """
        node = self.add_node
        count = node("ReduceSum", self.add_cast(violations, np.int64), keepdims=0)
        zero = node("Gather", [0], count, name=message)
        return node("Reshape", value, node("Add", node("Shape", value), zero), allowzero=1)

    def add_axis_size(self, value: Value, axis: int) -> Value:
        """Returns the length of one axis, with shape `[1]`."""
        return self.add_node("Shape", value, start=axis, end=axis + 1)

    def _build_branch(self, dtype: DTypeLike, build_output: Callable[[], Value]) -> onnx.GraphProto:
        parent, branch = self._graph, helper.make_graph([], self._make_name("branch"), [], [])
        self._graph, self._nodes = branch, self._nodes.new_child()
        self.add_output(self._make_name("result"), build_output(), dtype, None)
        self._graph, self._nodes = parent, self._nodes.parents
        return branch

    def _make_name(self, prefix: str) -> Value:
        return f"{prefix}_{next(self._counter)}"


def to_onnx_dtype(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
