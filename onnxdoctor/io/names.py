"""Names that are not UTF-8, as exporters leave them on machines with another code page.

Protobuf hands such a name over as bytes and cannot set one. So the model is given readable
substitutes when it is read (`node_\\xbe\\xed`), and its own bytes again when it is written.
"""

import functools
from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto

_Field = descriptor_pb2.FieldDescriptorProto
Parsed = tuple[ModelProto, dict[bytes, bytes]]


def parse_model(serialized: bytes) -> Parsed:
    """The model with substitute names, and the original of each. Raises DecodeError."""
    try:
        _make_model_class(strict=True).FromString(serialized)
        return ModelProto.FromString(serialized), {}
    except (DecodeError, UnicodeDecodeError):
        model = _make_model_class(strict=False).FromString(serialized)

    taken: dict[bytes, bytes] = {}
    _replace_strings(model, lambda text: taken.setdefault(text, text))
    substitutes = {}
    for text in list(taken):
        substitute = text.decode(errors="backslashreplace").encode()
        if substitute != text:
            while substitute in taken:
                substitute += b"_"
            substitutes[text] = taken[substitute] = substitute
    _replace_strings(model, lambda text: substitutes.get(text, text))
    originals = {new: old for old, new in substitutes.items()}
    return ModelProto.FromString(model.SerializeToString()), originals


def restore(serialized: bytes, originals: dict[bytes, bytes]) -> bytes:
    if not originals:
        return serialized
    model = _make_model_class(strict=False).FromString(serialized)
    _replace_strings(model, lambda text: originals.get(text, text))
    return model.SerializeToString()


@functools.cache
def _make_model_class(strict: bool) -> type[Message]:
    """ModelProto with strings that are checked as it is parsed, or else with bytes for strings."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(ModelProto.DESCRIPTOR.file.serialized_pb)
    if strict:
        schema.syntax = "proto3"
    else:
        messages = list(schema.message_type)
        for message in messages:
            messages.extend(message.nested_type)
            for field in message.field:
                if field.type == _Field.TYPE_STRING:
                    field.type = _Field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    descriptor = pool.FindMessageTypeByName(ModelProto.DESCRIPTOR.full_name)
    return message_factory.GetMessageClass(descriptor)


def _replace_strings(model: Message, replace: Callable[[bytes], bytes]) -> None:
    pending: list[tuple[Message, Any]] = [(model, ModelProto.DESCRIPTOR)]
    while pending:
        message, descriptor = pending.pop()
        for field, value in message.ListFields():
            declared = descriptor.fields_by_number[field.number]
            if declared.type == _Field.TYPE_MESSAGE:
                children = [value] if isinstance(value, Message) else value
                pending += [(child, declared.message_type) for child in children]
            elif declared.type == _Field.TYPE_STRING and isinstance(value, bytes):
                setattr(message, field.name, replace(value))
            elif declared.type == _Field.TYPE_STRING:
                value[:] = [replace(text) for text in value]
