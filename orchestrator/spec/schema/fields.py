"""Value types that the spec, the devices file and playbooks share."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from ipaddress import AddressValueError, IPv4Address
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError

from orchestrator.domain.codes import RESERVED_PORT, name_of
from orchestrator.domain.hub_address import HubAddress
from orchestrator.spec.document import Unquoted, suggest

_MARKER = r'(sys_platform|platform_machine|python_version) (==|!=|>=|<) "[a-z0-9_.]+"'
PLAIN_PIN = re.compile(rf"[a-z0-9]+(-[a-z0-9]+)*==[0-9]+(\.[0-9]+)*(\+cpu)?(; {_MARKER}( and {_MARKER})?)?")


def mistake(cause: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("mistake", "{cause}", {"cause": cause, "fix": fix})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        """Adds the keys' docstrings. pydantic's own option would read the source in every command."""
        schema = handler(core)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for base in reversed(cls.__mro__):
            if issubclass(base, Section):
                for key, text in _key_docstrings(base).items():
                    if key in properties:
                        properties[key]["description"] = text
        return schema

    @model_validator(mode="before")
    @classmethod
    def _ignore_blanks(cls, value: object) -> object:
        """A key without a value counts as left out. An unknown one stays, to be reported."""
        if value is None:
            return {}
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}


def _key_docstrings(section: type[Section]) -> dict[str, str]:
    """The string that follows each key in the class's source, on one line."""
    definition = ast.parse(textwrap.dedent(textwrap.dedent(inspect.getsource(section)))).body[0]
    assert isinstance(definition, ast.ClassDef)
    docstrings = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                docstrings[key] = " ".join(text.split())
    return docstrings


def choose(word: str, choices: Iterable[str], coded: bool = False) -> str | None:
    """The choice that `word` spells, whatever its case and separators: `Round-Robin` is `round_robin`.

    If `coded`, the choices are one of Nerlnet's code tables, and a code is accepted in place of its name.
    """
    letters = re.sub(r"[\s_-]", "", word).casefold()
    for choice in choices:
        if choice.replace("_", "") == letters:
            return choice
    if coded and isinstance(choices, Mapping):
        return name_of(choices, letters)
    return None


def one_of(choices: Iterable[str], coded: bool = False) -> tuple[AfterValidator, WithJsonSchema]:
    """Annotations for a word from a fixed list."""

    def chosen(word: str) -> str:
        if choice := choose(word, choices, coded):
            return choice
        raise mistake(f"'{word}' is not supported here", suggest(word, choices, ""))

    return AfterValidator(chosen), WithJsonSchema({"enum": list(choices)})


def short_for(key: str, section: type[Section]) -> BeforeValidator:
    """Lets a single value stand for a mapping with only `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, section | str)


def switch(section: type[Section]) -> BeforeValidator:
    """Lets true stand for a mapping with all its defaults, and false for none."""
    return BeforeValidator(lambda value: {"true": {}, "false": None}.get(str(value).casefold(), value), section | bool)


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", text):
        fix = "use up to 63 ASCII letters, digits, _ . and -, with a letter or digit first"
        raise mistake(f"'{text}' cannot be a name", fix)
    return text


def _text(text: str) -> str:
    if "\0" in text:
        raise mistake("the text holds a NUL character", "remove it")
    return text


def listed(value: object) -> object:
    """Lets `a, b` stand for `[a, b]`."""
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
        why = "reserved" if 0 < port <= 65535 else "out of range"
        raise mistake(f"port {port} is {why}", fix)
    return port


def _destination(text: str) -> str:
    match = re.fullmatch(r"(?:\w[\w.@\\-]*@)?\w[\w.-]*(?::(\d{1,5}))?", text, re.ASCII)
    if not match or not 0 < int(match[1] or 22) <= 65535:
        raise mistake(f"'{text}' is not an SSH destination", "write [user@]host[:port], or an alias from ssh_config")
    return text


def is_pinned(text: str) -> bool:
    if PLAIN_PIN.fullmatch(text):
        return True  # Every command reads the playbook's pins, and the full parser is slow to import.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        pins = list(Requirement(text).specifier)
    except InvalidRequirement:
        return False
    return len(pins) == 1 and pins[0].operator == "==" and not pins[0].version.endswith("*")


def pinned(text: str) -> str:
    if not is_pinned(text):
        raise mistake(f"'{text}' is not a pinned requirement", "write name==version")
    return text


def requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    if text.startswith("-"):
        raise mistake(f"{text.split()[0].partition('=')[0]} is an option of pip", "put it into pip's own configuration")
    if "://" in text or text.endswith((".whl", ".tar.gz")):
        fix = "build its wheel, put that into a folder of pip's find-links, and write its name"
        raise mistake("a requirement cannot be an address or a file", fix)
    try:
        parsed = Requirement(text)
    except InvalidRequirement:
        parsed = None
    if not parsed or parsed.url or not text.isprintable():
        raise mistake(f"'{text}' is not a requirement", "write a name with any versions, such as timm or peft>=0.10")
    return text


def _unless_file(check: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(lambda text: text if text.startswith("-r ") else check(text))


def _inside(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise mistake(f"'{text}' is not inside this file's folder", "move it there, or link to it from there")
    return str(path)


def _unless_on_hub(check: Callable[[str], str]) -> AfterValidator:
    def checked(text: str) -> str:
        if not text.casefold().startswith(("hf:", "http://", "https://")):
            return check(text)
        if not HubAddress.parse(text):
            raise mistake(
                f"'{text}' names no Hugging Face model", "write hf://OWNER/NAME, with any @REVISION and /PATH"
            )
        return text

    return AfterValidator(checked)


def _rows(value: object) -> tuple[int, int]:
    text = ":".join(map(str, value)) if isinstance(value, list) else str(value)
    match = re.fullmatch(r" *(\d{1,15}) *: *(\d{1,15}) *", text, re.ASCII)
    if not match or int(match[1]) >= int(match[2]):
        raise mistake(f"'{text}' is not a range of rows", "write [start, stop]: [0, 100] is the first hundred rows")
    return int(match[1]), int(match[2])


def _typed(value: object) -> object:
    """No schema says what the user's own code takes, so what looks like a number or a truth value becomes one."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if re.fullmatch(r"[+-]?[0-9]{1,99}", value):
        return int(value)
    if re.fullmatch(r"[+-]?([0-9]{1,99}(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", value):
        return float(value)
    return {"true": True, "false": False}.get(value.casefold(), str(value))


def _text_or_list(item: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": item}}]})


Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Names = Annotated[list[str], BeforeValidator(listed), _text_or_list("string")]
SomeNames = Annotated[list[str], Field(min_length=1), BeforeValidator(listed), _text_or_list("string")]
ListenAddress = Annotated[str, AfterValidator(_ipv4)]
PeerAddress = Annotated[ListenAddress, AfterValidator(_dialable)]
Port = Annotated[int, AfterValidator(_port)]
Destination = Annotated[str, AfterValidator(_destination)]
Destinations = Annotated[list[Destination], Field(min_length=1), BeforeValidator(listed), _text_or_list("string")]
Arguments = Annotated[dict[str, Any], BeforeValidator(_typed)]  # for the user's own code
Inside = Annotated[Text, AfterValidator(_inside)]
InsideOrOnHub = Annotated[Text, _unless_on_hub(_inside)]
PathOrOnHub = Annotated[Text, _unless_on_hub(str)]
Pins = list[Annotated[Text, _unless_file(pinned)]]
Requirements = list[Annotated[Text, _unless_file(requirement)]]
Rows = Annotated[tuple[int, int], BeforeValidator(_rows), _text_or_list("integer")]
