"""Engines for a machine without a GPU: real models in onnxruntime, with faults planted in them."""

import onnx

from onnxdoctor.io import read
from onnxdoctor.ir.proto import walk_subgraphs
from onnxdoctor.runtime.engines import Runs
from onnxdoctor.runtime.ort import Session
from onnxdoctor.runtime.tensorrt import Build


class Faulty:
    """`miscompile` changes a node as an engine is built, and `disturb` the outputs of a run."""

    def __init__(self, miscompile=None, disturb=None):
        self.miscompile, self.disturb = miscompile, disturb
        self.builds = 0

    def build(self, model, profile, feeds, engine):
        proto = onnx.load(model)
        self.builds += 1
        for node in walk_subgraphs(proto.graph.node) if self.miscompile else ():
            self.miscompile(node, self.builds)
        onnx.save(proto, engine, format="protobuf")
        return Build("built", runtime="onnxruntime")

    def run(self, engine, feeds, repeats=1):
        with Session(read(onnx.load(engine, format="protobuf"))) as session:
            outputs = [[session.run(feed) for feed in feeds] for _ in range(repeats)]
        for repeat, results in enumerate(outputs):
            for result in results if self.disturb else ():
                self.disturb(result, repeat)
        return Runs("ran", outputs=outputs)

    def profile_of(self, engine):
        return {}


def swap_operator(old, new, in_builds=None):
    def miscompile(node, build):
        if node.op_type == old and (in_builds is None or build in in_builds):
            node.op_type = new
            del node.attribute[:]

    return miscompile
