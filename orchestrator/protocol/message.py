"""The base of all that entities and workers say to each other, and its form on the wire."""

import json
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from orchestrator.domain.codec import fields_to_json, from_json

_ALIGNMENT = 16  # of the payload, for the sake of its floats
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_TYPES: dict[str, type["Message"]] = {}


class Message:
    """Each direct subclass names a mailbox, in which it and its own subclasses arrive in the order of sending."""

    mailbox: ClassVar[str]
    is_leader_only: ClassVar[bool] = False  # It is dropped unless the leader sent it.
    awaited_as: ClassVar[str] = "a message"  # for `status`, while someone waits for it

    def __init_subclass__(cls) -> None:
        if Message in cls.__bases__:
            cls.mailbox = cls.__name__
        _TYPES[cls.__name__] = cls


M = TypeVar("M", bound=Message, covariant=True)


@dataclass(frozen=True)
class Received(Generic[M]):
    sender: str
    message: M
    payload: bytearray


def encode(message: Message) -> bytes:
    """One line, which the payload follows."""
    line = _ENCODER.encode([message.mailbox, type(message).__name__, fields_to_json(message)]).encode()
    return line + b" " * (-(len(line) + 1) % _ALIGNMENT) + b"\n"


@dataclass
class Envelope:
    """A message that has arrived. It is decoded only when it is taken, since its class may be imported late."""

    sender: str
    mailbox: str
    type_name: str
    fields: object
    payload: bytearray

    @classmethod
    def of(cls, sender: str, content: bytearray) -> "Envelope":
        end = content.index(b"\n") + 1
        mailbox, type_name, fields = json.loads(content[:end].decode())
        del content[:end]
        return cls(sender, mailbox, type_name, fields, content)

    @property
    def is_leader_only(self) -> bool:
        return _TYPES.get(self.type_name, Message).is_leader_only or _TYPES.get(self.mailbox, Message).is_leader_only

    def open(self, expected: type[M]) -> Received[M]:
        message = from_json(_TYPES[self.type_name], self.fields)
        if not isinstance(message, expected):
            raise TypeError(f"{self.sender} sent a {self.type_name} where a {expected.__name__} belongs")
        return Received(self.sender, message, self.payload)
