"""`verify --benchmark`: times the engine that was verified, and traces its layers to nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx import ModelProto

from onnxdoctor.analysis.provenance import find_source
from onnxdoctor.core.profile import Sizes
from onnxdoctor.debug.verify.reference import generate_untested_feeds
from onnxdoctor.debug.verify.results import Benchmark, LayerNode, TimedLayer, Verification
from onnxdoctor.debug.verify.verifier import Engine, Verifier
from onnxdoctor.ir.op_traits import CASTS, DATA_MOVEMENT, ELEMENTWISE
from onnxdoctor.ir.proto import get_label, walk_subgraphs
from onnxdoctor.progress import report_progress
from onnxdoctor.runtime.arrays import Feed, get_shapes
from onnxdoctor.runtime.engines import NO_GPU, Bindings, find_gpu
from onnxdoctor.runtime.feeds.input_specs import InputSpec, adapt_feed, list_input_specs
from onnxdoctor.runtime.timing import LayerTime, Timing
from onnxdoctor.runtime.trt_errors.layers import list_origins, split_layer_name
from onnxdoctor.text import join_words

_SECONDS = 3.0  # As in trtexec,
_ENQUEUE_BOUND = 0.8  # which also warns where launching takes this share of the latency.
_RUNS_FOR_P99 = 100
_LIGHT = CASTS | DATA_MOVEMENT | ELEMENTWISE


def run_benchmark(verifier: Verifier, result: Verification) -> Benchmark:
    """Comes after the verdict, which it only reads."""
    if obstacle := _find_obstacle(verifier, result):
        return Benchmark("not-run", obstacle)
    report_progress("Timing the engine")
    engine = verifier.engines[0]
    feed, shapes, notes = _choose_feed(verifier, engine)
    timing = verifier.backend.measure(engine.path, feed, seconds=_SECONDS, layers=True)
    if timing.status != "measured":
        return Benchmark("not-run", timing.reason)
    return Benchmark(
        "measured",
        correct={"pass": True, "fail": False}.get(result.verdict),
        shapes=shapes,
        median_ms=timing.median_ms,
        p99_ms=timing.p99_ms,
        throughput=timing.throughput,
        runs=timing.runs,
        layers=trace_layers(timing.layers, verifier.file.proto),
        notes=(*notes, *_list_caveats(timing, is_own=result.build is not None)),
    )


def trace_layers(layers: Sequence[LayerTime], model: ModelProto) -> tuple[TimedLayer, ...]:
    """Those that ran, slowest first. Of the nodes of each, those that compute most come first."""
    bodies = [("", model.graph.node), *((each.name, each.node) for each in model.functions)]
    nodes = {
        (function, node.name or f"node_of_{next(iter(node.output), '')}"): node
        for function, body in bodies
        for node in walk_subgraphs(body)
    }
    ranks = {key: (node.op_type in _LIGHT, i) for i, (key, node) in enumerate(nodes.items())}
    functions = {each.name for each in model.functions}

    def trace(layer: LayerTime) -> Iterator[LayerNode]:
        keys = set(list_origins(layer.metadata, functions))
        keys = keys or {("", name) for name in split_layer_name(layer.name)}
        for key in sorted(keys & nodes.keys(), key=ranks.__getitem__):
            yield LayerNode(get_label(nodes[key]), nodes[key].op_type, find_source(nodes[key]))

    ran = sorted((layer for layer in layers if layer.ms > 0), key=lambda layer: -layer.ms)
    total = sum(layer.ms for layer in ran)
    return tuple(TimedLayer(one.name, one.ms, one.ms / total, tuple(trace(one))) for one in ran)


def _find_obstacle(verifier: Verifier, result: Verification) -> str:
    if not verifier.engines:
        return "no engine was built"
    if result.summary.endswith(NO_GPU) or (
        isinstance(verifier.backend, Bindings) and not find_gpu()
    ):
        return NO_GPU
    # One that hung or crashed would only do so again.
    has_failed = result.verdict != "unverified" and not result.outputs
    return "the engine did not run" if has_failed or not verifier.engines[0].feeds else ""


def _choose_feed(
    verifier: Verifier, engine: Engine
) -> tuple[Feed, dict[str, tuple[int, ...]], list[str]]:
    """One at the engine's optimum if at all possible, with its sizes and what to say of it."""
    inputs, optimum = list_input_specs(verifier.file.proto.graph), engine.profile.at("opt")
    verified, notes = verifier.select_feeds(engine.feeds), []
    feed = _find_optimal(verified, inputs, optimum)
    if feed is None:
        constraints = replace(verifier.constraints, profile=engine.profile)
        generated = generate_untested_feeds(verifier.golden, constraints)
        feed = _find_optimal([adapt_feed(each, inputs) for each in generated], inputs, optimum)
        if feed is None:
            note = "No feed could be made at the profile's optimum, so the first was timed."
            return verified[0], get_shapes(verified[0]), [note]
        notes.append(
            "No feed is at the profile's optimum, so a generated one was timed. Its outputs were "
            "not compared."
        )
    given = verifier.constraints.profile.names
    if guessed := [repr(spec.name) for spec in inputs if spec.dynamic and spec.name not in given]:
        notes.append(
            f"There is no profile for {join_words(guessed)}, so a feed's shape was timed. Give "
            "the one that you deploy with --opt-shape."
        )
    return feed, get_shapes(feed) | {n: sizes for n, sizes in optimum.items() if n in feed}, notes


def _find_optimal(
    feeds: Sequence[Feed], inputs: Sequence[InputSpec], optimum: Sizes
) -> Feed | None:
    def is_optimal(feed: Feed, spec: InputSpec) -> bool:
        array, wanted = feed[spec.name], tuple(optimum[spec.name])
        # The profile of a shape tensor holds its values.
        of_values = not spec.dynamic and array.dtype.kind in "iub" and array.size == len(wanted)
        return bool((tuple(array.flat) if of_values and array.ndim < 2 else array.shape) == wanted)

    ranged = [spec for spec in inputs if spec.name in optimum]
    return next((feed for feed in feeds if all(is_optimal(feed, spec) for spec in ranged)), None)


def _list_caveats(timing: Timing, is_own: bool) -> Iterator[str]:
    if timing.runs < _RUNS_FOR_P99:
        yield f"With only {timing.runs} runs, the 99th percentile is the slowest of them."
    if timing.enqueue_ms > _ENQUEUE_BOUND * timing.median_ms:
        yield (
            f"The host takes {timing.enqueue_ms:.3g} ms to launch an inference, so the GPU may be "
            "waiting for it. A CUDA graph or a larger batch may give more throughput."
        )
    if timing.reason:
        yield f"{timing.reason[0].upper()}{timing.reason[1:].rstrip('.')}."
    elif not timing.layers:
        yield "TensorRT's profiler reported no layers."
    if timing.layers and not any(layer.metadata for layer in timing.layers):
        advice = "" if is_own else " Build it with --profilingVerbosity=detailed, or omit --engine."
        yield (
            "The engine holds no metadata, so a layer is traced only to the nodes that its name "
            f"mentions, if any.{advice}"
        )
