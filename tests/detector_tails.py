"""What follows a detector's network, in small, as each exporter writes it."""

import numpy as np

from tests.transforms.harness import parse

BOXES, CLASSES, ROWS = 24, 9, 10
_CONSTANTS = f"""<int64 i0 = {{0}}, int64 i1 = {{1}}, int64 none = {{-1}}, bool yes = {{1}},
    int64[1] l0 = {{0}}, int64[1] l1 = {{1}}, int64[1] l2 = {{2}}, int64[1] l3 = {{3}},
    int64[1] l4 = {{4}}, int64[1] m1 = {{-1}}, int64[1] rows = {{{ROWS}}}, int64[2] l01 = {{0, 1}},
    int64[1] every = {{9223372036854775807}}, float least = {{0.6}}, float unit = {{1}},
    float[1] iou = {{0.4}}, float[1] lowest = {{0.6}}>"""
_INPUTS = f"float[{BOXES},4] boxes, float[{BOXES},{CLASSES}] scores"

# torchvision's batched_nms: an If guards against no boxes, and each class is moved apart.
_GUARDED_NMS = """total = Size(b)  is_empty = Equal(total, i0)
    kept = If(is_empty) <
        then_branch = t () => (int64[?] no) { no = Constant<value=int64[0] {}>() },
        else_branch = f () => (int64[?] found) {
            top = ReduceMax<keepdims=0>(b)  step = Add(top, unit)  real = Cast<to=1>(l)
            shift = Mul(real, step)  column = Unsqueeze(shift, l1)  apart = Add(b, column)
            nb = Unsqueeze(apart, l0)  ns = Unsqueeze(s, l01)
            triples = NonMaxSuppression(nb, ns, every, iou)
            third = Gather<axis=1>(triples, l2)  found = Squeeze(third, l1) }>
    keep = Slice(kept, l0, rows, l0)
    out_boxes = Gather(b, keep)  out_scores = Gather(s, keep)  out_labels = Gather(l, keep)"""
_DETECTIONS = "float[n,4] out_boxes, float[n] out_scores, int64[n] out_labels"
_ONE_CLASS = """c# = Constant<value_int=#>()  all# = Gather<axis=1>(scores, c#)
    is# = Greater(all#, least)  hits# = NonZero(is#)  at# = Transpose(hits#)
    some# = GatherND(all#, at#)  theirs# = GatherND(boxes, at#)
    length# = Shape(some#)  both# = Concat<axis=0>(length#, l4)  k# = ReduceMin(both#)
    s_#, order# = TopK(some#, k#)  b_# = Gather(theirs#, order#)
    size# = Shape(s_#)  l_# = ConstantOfShape<value=int64[1] {#}>(size#)"""
_BY_CLASS = " ".join(
    [_ONE_CLASS.replace("#", str(k)) for k in range(CLASSES)]
    + [f"{x} = Concat<axis=0>({', '.join(f'{x}_{k}' for k in range(CLASSES))})" for x in "bsl"]
)
_BEST_CLASS = """best = ReduceMax<axes=[1], keepdims=0>(scores)
    label = ArgMax<axis=1, keepdims=0>(scores)  is_good = Greater(best, least)
    hits = NonZero(is_good)  at = Transpose(hits)
    b = GatherND(boxes, at)  s = GatherND(best, at)  l = GatherND(label, at)"""

# MultiScaleRoIAlign: each box is pooled from the level that suits its size.
_ONE_LEVEL = """is# = Equal(level, i#)  hits# = NonZero(is#)  at# = Squeeze(hits#, l0)
    rois# = Gather(out_boxes, at#)  image# = Mul(at#, i0)
    pooled# = RoiAlign<output_height=2, output_width=2, sampling_ratio=2, spatial_scale={scale}>(
        features#, rois#, image#)
    shape# = Shape(pooled#)  column# = Reshape(at#, upright)  places# = Expand(column#, shape#)
    {after} = ScatterElements({before}, places#, pooled#)"""
_PYRAMID = """low = Slice(out_boxes, l0, l1, l1)  high = Slice(out_boxes, l2, l3, l1)
    width = Sub(high, low)  flat = Squeeze(width, l1)  five = Constant<value_float=5.0>()
    is_large = Greater(flat, five)  level = Cast<to=7>(is_large)
    n = Shape(flat)  whole = Concat<axis=0>(n, l3, l2, l2)  zeros = ConstantOfShape(whole)
    upright = Concat<axis=0>(m1, l1, l1, l1)
    """
_PYRAMID += _ONE_LEVEL.replace("#", "0").format(scale=1.0, before="zeros", after="small") + " "
_PYRAMID += _ONE_LEVEL.replace("#", "1").format(scale=0.5, before="small", after="pooled")
_FEATURES = "float[1,3,16,16] features0, float[1,3,8,8] features1"

# Mask R-CNN: each mask is resized to its box, surrounded with zeros, and appended.
_PASTE = """count = Size(out_scores)  first = Constant<value=float[0,16,16] {}>()
    masks = Loop(count, yes, first) <
        body = paste (int64 i, bool go, float[?,16,16] done) => (bool on, float[?,16,16] more) {
            on = Identity(go)  box = Gather(out_boxes, i)  pixels = Cast<to=7>(box)
            side = Constant<value_ints=[16]>()  last = Sub(side, l1)
            corner = Slice(pixels, l0, l2)  far = Slice(pixels, l2, l4)
            inside = Max(corner, l0)  start = Min(inside, last)  stop = Min(far, side)
            span = Sub(stop, start)  size = Max(span, l1)  sizes = Concat<axis=0>(l1, l1, size)
            own = Gather(pooled, i)  plane = Slice(own, l0, l1)  mask = Unsqueeze(plane, l0)
            resized = Resize<mode="linear">(mask, , , sizes)  patch = Squeeze(resized, l01)
            y, x = Split(start)  h, w = Split(size)  end = Add(start, size)  rest = Sub(side, end)
            under, beside = Split(rest)
            s0 = Concat<axis=0>(y, w)  s1 = Concat<axis=0>(under, w)
            z0 = ConstantOfShape(s0)  z1 = ConstantOfShape(s1)  tall = Concat<axis=0>(z0, patch, z1)
            strip = Slice(tall, l0, side, l0)  length = Shape<end=1>(strip)
            s2 = Concat<axis=0>(length, x)  s3 = Concat<axis=0>(length, beside)
            z2 = ConstantOfShape(s2)  z3 = ConstantOfShape(s3)  wide = Concat<axis=1>(z2, strip, z3)
            cropped = Slice(wide, l0, side, l1)  image = Unsqueeze(cropped, l0)
            more = Concat<axis=0>(done, image) }>"""

# Ultralytics: the detections are rows of one table, padded to a fixed length.
_PADDED_TABLE = """nb = Unsqueeze(b, l0)  ns = Unsqueeze(s, l01)
    triples = NonMaxSuppression(nb, ns, every, iou)  third = Gather<axis=1>(triples, l2)
    kept = Squeeze(third, l1)  keep = Slice(kept, l0, rows, l0)
    kb = Gather(b, keep)  ks = Gather(s, keep)  column = Unsqueeze(ks, l1)
    table = Concat<axis=1>(kb, column)  n = Shape(keep)  rest = Sub(rows, n)
    margins = Concat<axis=0>(l0, l0, rest, l0)  detections = Pad(table, margins)"""

# tf2onnx's combined_non_max_suppression: NMS by class, then the best of each image.
_COMBINED = """by_class = Transpose<perm=[0,2,1]>(scores)
    triples = NonMaxSuppression(boxes, by_class, l4, iou, lowest)
    image = Slice(triples, l0, l1, l1)  box = Slice(triples, l2, l3, l1)
    pairs = Concat<axis=1>(image, box)  kb = GatherND(boxes, pairs)
    ks = GatherND(by_class, triples)  one_more = Constant<value_ints=[1, 0, 0, 0]>()
    pb = Pad(kb, one_more)  n = Shape(ks)  count = Squeeze(n, l0)  numbers = Range(i0, count, i1)
    batch = Shape<end=1>(boxes)  square = Concat<axis=0>(batch, batch)
    zeros = ConstantOfShape<value=int64[1] {0}>(square)  eye = EyeLike(zeros)
    flat = Squeeze(image, l1)  hot = Gather(eye, flat)  before = CumSum<exclusive=1>(hot, i0)
    rank = GatherND<batch_dims=1>(before, image)  column = Unsqueeze(rank, l1)
    places = Concat<axis=1>(image, column)  most = Constant<value_ints=[36]>()
    shape = Concat<axis=0>(batch, most)  no_rows = Expand(none, shape)
    no_scores = ConstantOfShape(shape)  row_table = ScatterND(no_rows, places, numbers)
    score_table = ScatterND(no_scores, places, ks)
    out_scores, order = TopK<axis=1>(score_table, rows)
    chosen = GatherElements<axis=1>(row_table, order)  shifted = Add(chosen, i1)
    out_boxes = Gather(pb, shifted)"""

TAILS = {
    "by class": (_INPUTS, _DETECTIONS, f"{_BY_CLASS} {_GUARDED_NMS}"),
    "pyramid": (
        f"{_INPUTS}, {_FEATURES}",
        f"{_DETECTIONS}, float[n,3,2,2] pooled",
        f"{_BEST_CLASS} {_GUARDED_NMS} {_PYRAMID}",
    ),
    "masks": (
        f"{_INPUTS}, {_FEATURES}",
        f"{_DETECTIONS}, float[n,16,16] masks",
        f"{_BEST_CLASS} {_GUARDED_NMS} {_PYRAMID} {_PASTE}",
    ),
    "padded table": (_INPUTS, f"float[{ROWS},5] detections", f"{_BEST_CLASS} {_PADDED_TABLE}"),
    "combined": (
        f"float[batch,{BOXES},4] boxes, float[batch,{BOXES},{CLASSES}] scores",
        f"float[batch,{ROWS},4] out_boxes, float[batch,{ROWS}] out_scores",
        _COMBINED,
    ),
}


def make_tail(name):
    inputs, outputs, nodes = TAILS[name]
    return parse(f"g ({inputs}) => ({outputs}) {_CONSTANTS} {{ {nodes} }}", 17)


def make_scene(model, highest, batch=2):
    """Crowded boxes, and scores that all differ and stay under `highest`."""
    rng, feed = np.random.default_rng(0), {}
    for each in model.graph.input:
        shape = [size.dim_value or batch for size in each.type.tensor_type.shape.dim]
        feed[each.name] = rng.permutation(np.prod(shape)).reshape(shape) / np.prod(shape)
    corners = rng.choice([1, 7], feed["boxes"][..., :2].shape) + feed["boxes"][..., :2]
    feed["boxes"] = np.concatenate([corners, corners + 3 + 4 * feed["boxes"][..., 2:]], -1)
    feed["scores"] *= highest
    return {name: array.astype(np.float32) for name, array in feed.items()}


def list_scenes(model):
    """With more detections than rows, with a few, and with none."""
    return [make_scene(model, highest) for highest in (1, 0.61, 0.5)]
