"""Messages within a phase that are not declared yet."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.protocol import message
from orchestrator.runtime.transport.conversation import Conversation

_KINDS: dict[str, Any] = {}


class Message(NamedTuple):
    sender: str
    fields: dict[str, Any]
    payload: bytearray


def _kind(topic: str) -> Any:
    if topic not in _KINDS:
        is_leader_only = topic in ("prepare", "weights", "verdict", "fetch")
        members = {"__annotations__": {"fields": object}, "is_leader_only": is_leader_only, "awaited_as": topic}
        _KINDS[topic] = dataclass(type(topic, (message.Message,), members))
    return _KINDS[topic]


for _topic in ("prepare", "weights", "verdict", "fetch"):
    _kind(_topic)


def send(talk: Conversation, peer: str, topic: str, payload: bytes = b"", **fields: Any) -> None:
    talk.send(peer, _kind(topic)(fields), payload, is_batch=topic == "batch" and bool(payload))


def take(talk: Conversation, topic: str, sender: str | None = None) -> Message:
    got = talk.take(_kind(topic), sender)
    return Message(got.sender, got.message.fields, got.payload)


def poll(talk: Conversation, topic: str, sender: str | None = None, seconds: float = 0) -> Message | None:
    got = talk.poll(_kind(topic), sender, seconds)
    return Message(got.sender, got.message.fields, got.payload) if got else None
