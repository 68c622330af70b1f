"""Format detection: says what a file is when it is not a valid ONNX model, and what to do."""

import re

from onnxdoctor.errors import LfsPointer, UnreadableModel
from onnxdoctor.io import wire

HEAD_SIZE = 1024

_EXPORT = "export the model with torch.onnx.export"
_FROM_TF = "convert it with tf2onnx"
_UNPACK = "unpack it and pass the .onnx file"
_MODEL = "pass the .onnx file"
_ORIGINAL = "pass the .onnx file that it was made from"

# A pattern for the first bytes, what such a file is, and the next step. The first match wins.
_SIGNATURES = (
    (
        rb"(\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|body|\?xml|!--|a href|meta|script|title)",
        "an HTML or XML page",
        "download the file itself, from its raw or direct link",
    ),
    (rb"PK\x03\x04.{26}[^\0]*?(\.pkl|/data/0|/version)", "a PyTorch checkpoint (zip)", _EXPORT),
    (rb"PK\x03\x04.{26}metadata\.json", "a Keras model (zip)", _FROM_TF),
    (rb"PK\x03\x04.{26}[^\0]*?\.npy", "a NumPy archive (.npz)", _MODEL),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", "a PyTorch checkpoint", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle, such as a PyTorch checkpoint", _EXPORT),
    (rb".{4}\0\0\0\0\s*\{\s*\"", "a safetensors file (weights, no graph)", "export it to ONNX"),
    (rb"GGUF", "a GGUF file", "export the original model to ONNX"),
    (rb".{4}TFL3", "a TensorFlow Lite model", "convert it with tf2onnx --tflite"),
    (rb".{4}ORTM", "in onnxruntime's own format (an ORT model)", _ORIGINAL),
    (rb".{4}ET\d\d", "an ExecuTorch program", _EXPORT),
    (rb"[fp]trt|.{4}\{\"description\": .*\}[fp]trt", "a TensorRT engine", _ORIGINAL),
    (rb"\x89HDF\r\n", "an HDF5 file, such as a Keras model", _FROM_TF),
    (rb"\x93NUMPY", "a NumPy array (.npy)", _MODEL),
    (rb"\x1f\x8b", "gzip-compressed", _UNPACK),
    (rb"BZh[1-9]", "bzip2-compressed", _UNPACK),
    (rb"\xfd7zXZ\0", "xz-compressed", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "zstd-compressed", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"[^\x08].{256}ustar[\0 ]", "a tar archive", _UNPACK),
    (rb"\x0a.{1,5}\x0a.{1,200}?\x12.(Placeholder|Const|NoOp)", "a TensorFlow graph", _FROM_TF),
    (rb"\x08\x01\x12[\x80-\xff]{1,4}.\x0a.{1,4}\x12", "a TensorFlow SavedModel", _FROM_TF),
    (rb"(\x08[\x80-\xff]*[\0-\x7f])+\x10[\x01-\x20][\x22\x42\x4a]", "a single tensor", _MODEL),
    (rb"\0\x05\x16\x07", "macOS metadata of another file", "pass the file without the ._ prefix"),
    (rb"(\.\./)*\.git/annex/|/annex/objects/", "a git-annex pointer", "run `git annex get`"),
    (rb"\0{64}", "filled with zeros, like an unfinished download", "download it again"),
)


def reject_lfs_pointer(name: str, head: bytes) -> None:
    if re.match(rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.github\.com/spec/", head):
        raise LfsPointer(
            f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull` "
            "(in GitHub Actions, check out with `lfs: true`)"
        )


def reject_other_formats(name: str, head: bytes) -> None:
    """Raise if the first bytes of a file show it to be something other than ONNX."""
    if not head:
        raise UnreadableModel(f"{name} is empty (0 bytes); download or export it again")
    # The usual start of a model, which no signature matches: this saves compiling them all.
    if re.match(rb"\x08[\x02-\x7f][\x12\x1a\x22\x28\x32\x3a][^\0]", head):
        return
    reject_lfs_pointer(name, head)
    for pattern, what, advice in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            raise UnreadableModel(f"{name} is {what}, not an ONNX model; {advice}")


def explain_parse_error(name: str, read: wire.Reader, size: int) -> UnreadableModel:
    """Why protobuf rejected a file, which its own error does not say."""
    # Every writer puts the IR version first.
    if not re.match(rb"\x08[\x01-\x7f]([\x12\x1a\x22\x28\x32\x3a\x42\0]|\Z)|\x08\Z", read(0, 3)):
        return UnreadableModel(
            f"{name} is not an ONNX model, nor any format that onnxdoctor knows "
            f"(it starts with {read(0, 8).hex(' ')}); is it encrypted, or the wrong file?"
        )
    again = "download or export it again"
    try:
        list(wire.read_fields(read, 0, size))
    except wire.MalformedField as error:
        if error.end:
            return UnreadableModel(
                f"{name} is truncated: it has {size:,} bytes of at least {error.end:,}; {again}"
            )
        if not read(error.offset, HEAD_SIZE).strip(b"\0"):
            return UnreadableModel(f"{name} is incomplete: it ends in zeros; {again}")
    try:
        depth = _measure_subgraph_depth(read, size)
    except wire.MalformedField as error:
        return UnreadableModel(f"{name} is corrupt at byte {error.offset:,}; {again}")
    if depth >= MAX_SUBGRAPH_DEPTH:
        return make_depth_error(name)
    return UnreadableModel(f"{name} is corrupt: protobuf cannot parse it; {again}")


# Each subgraph takes three messages (graph, node, attribute), and the innermost types five more.
MAX_SUBGRAPH_DEPTH = (wire.MAX_MESSAGE_DEPTH - 6) // 3


def make_depth_error(name: str) -> UnreadableModel:
    return UnreadableModel(
        f"{name} has subgraphs nested more than {MAX_SUBGRAPH_DEPTH} deep, which protobuf cannot "
        "read; export it with fewer If, Loop and Scan nodes inside one another"
    )


def _measure_subgraph_depth(read: wire.Reader, size: int) -> int:
    deepest, pending = 0, [("model", 0, size, -1)]
    while pending and deepest <= MAX_SUBGRAPH_DEPTH:
        kind, start, end, depth = pending.pop()
        deepest, kinds = max(deepest, depth), wire.FIELDS_TO_TENSORS[kind]
        for number, wire_type, _, content, stop in wire.read_fields(read, start, end):
            if wire_type == wire.DELIMITED and kinds.get(number, "tensor") != "tensor":
                pending.append((kinds[number], content, stop, depth + (kinds[number] == "graph")))
    return deepest
