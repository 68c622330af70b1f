"""A model file, with what the user said about it checked against it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from onnx import ModelProto

from onnxdoctor import io
from onnxdoctor.config.options import Options
from onnxdoctor.config.resolve import resolve_options
from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.ir import dims, types
from onnxdoctor.ir.exporter import export_model
from onnxdoctor.ir.facts import Array
from onnxdoctor.ir.importer import import_model
from onnxdoctor.ir.shape_inference import infer
from onnxdoctor.ir.traversal import sort
from onnxdoctor.linter.fixer import Request
from onnxdoctor.linter.registry import chosen_rules
from onnxdoctor.transforms import inputs

Source = str | os.PathLike[str] | ModelProto


def name_of(source: Source) -> str:
    return "<model>" if isinstance(source, ModelProto) else os.fspath(source)


def path_of(source: Source) -> Path | None:
    return None if isinstance(source, ModelProto) else Path(source)


class Job:
    """Raises UsageError for a wrong option, and UnreadableModel for a wrong file."""

    def __init__(self, source: Source, options: Options) -> None:
        self.options = options = resolve_options(options, path_of(source))
        self.targets = options.targets
        self.rules = chosen_rules(options.select, options.ignore)
        self.releases = frozenset(target.release for target in self.targets)
        self.profile = options.profile
        self.shapes = options.shapes
        self.input_types = options.input_types
        self._typed_values = options.values
        self.plugins = options.plugins
        self.file = io.read(source)
        self.values: dict[str, Array] = {}  # known once a view has given the inputs' types

    def load_original(self) -> Context:
        """A fresh view of the model as it is in the file."""
        return Context(
            import_model(self.file, self.plugins), self.profile, self.plugins, self.releases
        )

    def load(self) -> Context:
        """A fresh view with the shapes, types and values set, and nothing else changed."""
        context = self.load_original()
        for request in self.requests:
            if fix := request.plan(context):
                fix.apply()
        if self.requests:
            unsorted = context.model.unsorted
            sort(context.model)
            context.model.unsorted = unsorted
            infer(context.model)
        return context

    def check_inputs(self) -> None:
        """A wrong name fails here, and the values get their types."""
        if self.sets_inputs:
            self.load()

    @property
    def sets_inputs(self) -> bool:
        return bool(self.requests)

    @cached_property
    def requests(self) -> list[Request]:
        return [
            *(Request("--shape", partial(self._shape, name)) for name in self.shapes),
            *(Request("--input-type", partial(self._type, name)) for name in self.input_types),
            *(Request("--value", partial(self._value, name)) for name in self._typed_values),
        ]

    @contextmanager
    def on_disk(self, context: Context | None = None) -> Iterator[Path]:
        """A binary file for a runtime to read: of a view if one is given, else of the original."""
        if context is None and self.file.path and self.file.format == "protobuf":
            yield self.file.path
            return
        with tempfile.TemporaryDirectory(prefix="onnxdoctor-") as folder:
            path = Path(folder, "model.onnx")
            self.file.write(export_model(context.model) if context else self.file.proto, path)
            yield path

    def _shape(self, name: str, context: Context) -> Fix | None:
        tensor, sizes = inputs.find_input(context.model, name, "--shape"), self.shapes[name]
        if tensor.shape == sizes:
            return None
        summary = f"set the shape of '{name}' to {dims.show(sizes)}"
        return Fix(summary, lambda: inputs.set_shape(tensor, sizes))

    def _type(self, name: str, context: Context) -> Fix | None:
        tensor, dtype = (
            inputs.find_input(context.model, name, "--input-type"),
            self.input_types[name],
        )
        if tensor.dtype == dtype:
            return None
        summary = f"set the type of '{name}' to {types.type_name(dtype)}"
        return Fix(summary, lambda: inputs.set_type(tensor, dtype))

    def _value(self, name: str, context: Context) -> Fix:
        tensor, typed = inputs.find_input(context.model, name, "--value"), self._typed_values[name]
        value = self.values[name] = inputs.value_for(tensor, typed)
        return Fix(f"set '{name}' to {typed}", lambda: inputs.set_value(tensor, value))
