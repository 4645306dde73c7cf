"""Reading a message as a dataclass whose fields have the same names."""

from dataclasses import fields
from typing import Any, TypeVar

from google.protobuf.message import Message

T = TypeVar("T")


def filled(kind: type[T], message: Message, **converted: object) -> T:
    """A `kind` of the `converted` values, and else the message's. An absent field is `None`."""

    def value(name: str) -> object:
        if name in converted:
            return converted[name]
        may_be_absent = message.DESCRIPTOR.fields_by_name[name].has_presence
        return None if may_be_absent and not message.HasField(name) else getattr(message, name)

    dataclass: Any = kind
    return kind(**{field.name: value(field.name) for field in fields(dataclass)})
