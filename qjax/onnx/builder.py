"""An ONNX graph under construction."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from qjax.errors import require

OPSET = 18


class Batch(NamedTuple):
    """A tensor of the model. Its `shape` leaves out the batch axis in front."""

    name: str
    shape: tuple[int, ...]


Operand = Batch | np.ndarray  # an array is the same for the whole batch


def whole(*numbers: Any) -> np.ndarray:
    """As ONNX wants shapes, axes and indices."""
    return np.array(numbers, np.int64)


class Builder:
    """Collects nodes and constants."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.names = (f"t{number}" for number in itertools.count())

    def kind(self, dtype: Any) -> int:
        """ONNX's number for a dtype."""
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _declared(self, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.kind(dtype), ["batch", *shape])

    def input(self, name: str, shape: tuple[int, ...], dtype: Any) -> Batch:
        """A new input of the model."""
        self.inputs.append(self._declared(name, shape, dtype))
        return Batch(name, shape)

    def node(self, kind: str, *inputs: Operand | str, **attributes: Any) -> str:
        """Add a node, and return the name of what it gives."""
        names = []
        for given in inputs:
            if isinstance(given, np.ndarray):
                self.constants.append(self.onnx.numpy_helper.from_array(given, next(self.names)))
                given = self.constants[-1].name
            names.append(given if isinstance(given, str) else given.name)
        name = next(self.names)
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name], **attributes))
        return name

    def cast(self, value: Operand | str, dtype: Any) -> str:
        """`value` in another dtype."""
        return self.node("Cast", value, to=self.kind(dtype))

    def reshaped(self, value: Batch | str, shape: tuple[int, ...]) -> Batch:
        """Each item of the batch in `shape`."""
        if isinstance(value, Batch) and value.shape == shape:
            return value
        return Batch(self.node("Reshape", value, whole(-1, *shape)), shape)

    def batched(self, value: Operand) -> Batch:
        """A constant repeated for each item of the batch."""
        if isinstance(value, Batch):
            return value
        count = self.node("Shape", self.inputs[0].name, end=1)
        shape = self.node("Concat", count, whole(*value.shape), axis=0)
        return Batch(self.node("Expand", value[None], shape), value.shape)

    def model(self, outputs: dict[str, tuple[Operand, Any]], about: str) -> Any:
        """The finished model, whose `outputs` each have a value and a dtype."""
        helper, declared = self.onnx.helper, []
        for name, (value, dtype) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [self.batched(value).name], [name]))
            declared.append(self._declared(name, value.shape, dtype))
        graph = helper.make_graph(self.nodes, "policy", self.inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model_gen_version(
            graph, opset_imports=opsets, producer_name="qjax", doc_string=about
        )
        self.onnx.checker.check_model(model, full_check=True)
        return model
