"""The second part of a model that was cut, run on the outputs of the first."""

from contextlib import AbstractContextManager

from onnx import ModelProto

from onnxdoctor.io import ModelFile
from onnxdoctor.ir.proto import drop_unused, extract, find_downstream, inline_functions
from onnxdoctor.runtime.arrays import Feed
from onnxdoctor.runtime.compare.golden import GoldenOutputs
from onnxdoctor.runtime.compare.padding import StaticOutputs
from onnxdoctor.runtime.feeds.input_specs import InputSpec, adapt_feed, list_input_specs
from onnxdoctor.runtime.ort import Session, find_unknown_nodes


class RemainderRunner(AbstractContextManager["RemainderRunner"]):
    """Computes those of its outputs that `golden` has. `static` describes the first part."""

    def __init__(
        self, file: ModelFile | None, golden: GoldenOutputs, static: StaticOutputs
    ) -> None:
        self._static, self._session, self._inputs = static, None, list[InputSpec]()
        if (
            file
            and (
                model := drop_unused(golden.drop_skipped(inline_functions(file.proto)))
            ).graph.output
        ):
            self._session = Session(file, model, golden.by_node)
            self._inputs = list_input_specs(model.graph)

    def describe_overflow(self, outputs: Feed) -> str:
        """Empty unless an input may have lost rows, so that the remainder rightly differs."""
        full = self._static.list_full(outputs)
        return next((f"'{s.name}' fills its rows" for s in self._inputs if s.name in full), "")

    def run(self, feed: Feed, outputs: Feed) -> Feed:
        if not self._session:
            return {}
        return self._session.run(adapt_feed(feed | self._static.strip(outputs), self._inputs))

    def __exit__(self, *_: object) -> None:
        if self._session:
            self._session.close()


def drop_unknown_nodes(model: ModelProto) -> ModelProto:
    lost = find_downstream(model.graph, find_unknown_nodes(model))
    return extract(model, [value for value in model.graph.output if value.name not in lost])
