"""Value types that the spec, the devices file and playbooks share."""

import re
from collections.abc import Iterable
from ipaddress import AddressValueError, IPv4Address
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from orchestrator.formats.codes import RESERVED_PORT
from orchestrator.formats.layers import parse_sizes
from orchestrator.spec.document import suggest


def mistake(cause: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("mistake", "{cause}", {"cause": cause, "fix": fix})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_unsaid(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return {} if value is None else value
        return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}


def one_of(choices: Iterable[str]) -> tuple[AfterValidator, WithJsonSchema]:
    """Annotations for a word from a fixed list. `Round-Robin` is `round_robin`."""
    by_letters = {choice.replace("_", ""): choice for choice in choices}

    def choose(word: str) -> str:
        if choice := by_letters.get(re.sub(r"[\s_-]", "", word).casefold()):
            return choice
        raise mistake(f"'{word}' is not supported here", suggest(word, by_letters.values(), ""))

    return AfterValidator(choose), WithJsonSchema({"enum": list(by_letters.values())})


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", text):
        raise mistake(
            f"'{text}' cannot be a name", "use up to 63 ASCII letters, digits, _ . and -, with a letter or digit first"
        )
    return text


def _text(text: str) -> str:
    if "\0" in text:
        raise mistake("the text holds a NUL character", "remove it")
    return text


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _ipv4(text: str) -> str:
    try:
        return str(IPv4Address(text))
    except AddressValueError:
        fix = "write four numbers, as in 192.0.2.10; a host name goes under `ssh`"
        raise mistake(f"'{text}' is not an IPv4 address", fix) from None


def _dialable(text: str) -> str:
    address = IPv4Address(text)
    if address.packed[0] == 0 or address.is_multicast or address.is_reserved:
        kind = "a wildcard address" if address.is_unspecified else "not the address of one device"
        fix = "give the device's own address, or none to run on this machine; `bind` sets the listen address"
        raise mistake(f"{text} is {kind}, so peers cannot dial it", fix)
    return text


def _port(port: int) -> int:
    if not 1024 <= port <= 65535 or port == RESERVED_PORT:
        fix = f"use 1024 to 65535 except {RESERVED_PORT}, or leave it out to have one assigned"
        raise mistake(f"port {port} is {'reserved' if 0 < port <= 65535 else 'out of range'}", fix)
    return port


def _destination(text: str) -> str:
    match = re.fullmatch(r"(?:\w[\w.@\\-]*@)?\w[\w.-]*(?::(\d{1,5}))?", text, re.ASCII)
    if not match or not 0 < int(match[1] or 22) <= 65535:
        raise mistake(f"'{text}' is not an SSH destination", "write [user@]host[:port], or an alias from ssh_config")
    return text


def _sizes(value: Any) -> tuple[int, ...]:
    try:
        return parse_sizes(",".join(map(str, value)) if isinstance(value, list) else str(value))
    except ValueError as error:
        raise mistake(str(error), "list the widths from input to output, as in 64,32,10") from None


def _rows(value: Any) -> tuple[int, int]:
    text = ":".join(map(str, value)) if isinstance(value, list) else str(value)
    match = re.fullmatch(r" *(\d{1,15}) *: *(\d{1,15}) *", text, re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise mistake(f"'{text}' is not a range of rows", "write [start, stop]: [0, 100] is the first hundred rows")
    return int(match[1]), int(match[2])


def _text_or_list(item: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": item}}]})


Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Names = Annotated[list[str], BeforeValidator(_listed), _text_or_list("string")]
SomeNames = Annotated[list[str], Field(min_length=1), BeforeValidator(_listed), _text_or_list("string")]
ListenAddress = Annotated[str, AfterValidator(_ipv4)]
PeerAddress = Annotated[ListenAddress, AfterValidator(_dialable)]
Port = Annotated[int, AfterValidator(_port)]
Destination = Annotated[str, AfterValidator(_destination)]
Destinations = Annotated[list[Destination], Field(min_length=1), BeforeValidator(_listed), _text_or_list("string")]
Sizes = Annotated[tuple[int, ...], BeforeValidator(_sizes), _text_or_list("integer")]
Rows = Annotated[tuple[int, int], BeforeValidator(_rows), _text_or_list("integer")]
