"""The passes that need only the graph. Each applies a transform that rules use too."""

from onnxdoctor.core.context import Context
from onnxdoctor.core.rule import Fix
from onnxdoctor.passes.base import Pass
from onnxdoctor.transforms import constant_folding
from onnxdoctor.transforms.bounded_shapes import plan_static_outputs
from onnxdoctor.transforms.dynamic_batch import plan_dynamic_batch
from onnxdoctor.transforms.int32 import plan_narrowing
from onnxdoctor.transforms.opset import plan_lowering


class FoldConstants(Pass):
    flag = "--fold"

    def plan(self, context: Context) -> Fix | None:
        if not constant_folding.can_fold(context.model):
            return None
        summary = "fold constants, shape arithmetic and If nodes with a constant condition"
        return Fix(summary, lambda: constant_folding.fold_model(context.model))


class MakeBatchDynamic(Pass):
    flag = "--dynamic-batch"

    def plan(self, context: Context) -> Fix | None:
        return plan_dynamic_batch(context.model)


class MakeOutputsStatic(Pass):
    flag = "--static-outputs"

    def plan(self, context: Context) -> Fix | None:
        return plan_static_outputs(context.model, self.argument, context.targets)


class LowerOpset(Pass):
    flag = "--opset"

    def plan(self, context: Context) -> Fix | None:
        model, opset = context.model, self.argument
        return plan_lowering(model, opset) if model.opset > opset else None


class NarrowInt64(Pass):
    flag = "--int32"

    def plan(self, context: Context) -> Fix | None:
        return plan_narrowing(context.model).fix()
