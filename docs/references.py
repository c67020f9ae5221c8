"""Write the references for the spec and the command line from the code: `make docs`."""

import json
from pathlib import Path

from typer.main import get_command

from orchestrator.cli import VERBS, app_with
from orchestrator.spec.schema.cluster import Spec

NOTE = "Generated from the code by `make docs`."
_TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}
_BOUNDS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "below"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def title(name):
    words = "".join(f" {letter.lower()}" if letter.isupper() else letter for letter in name.removesuffix("Spec"))
    return words.strip().replace("api", "API") or "top level"


def value(schema, sections):
    """Adds the sections that it refers to."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        sections += [name] * (name not in sections)
        return f"[{title(name)}](#{title(name).lower().replace(' ', '-')})"
    if "enum" in schema:
        return ", ".join(f"`{word}`" for word in schema["enum"])
    kinds = schema.get("type", [])
    if "anyOf" in schema or isinstance(kinds, list):
        choices = schema.get("anyOf") or [{"type": kind} for kind in kinds]
        return " or ".join(dict.fromkeys(value(each, sections) for each in choices if each.get("type") != "null"))
    if kinds == "array":
        return f"list of {inner}" if (inner := value(schema.get("items", {}), sections)) else "list"
    if isinstance(inner := schema.get("additionalProperties"), dict) and inner:
        return f"names, each with {value(inner, sections)}"
    bounds = (f"{word} {schema[key]:,.10g}" for key, word in _BOUNDS.items() if schema.get(key, 2**63) < 2**63)
    return " ".join([_TYPES.get(kinds, kinds), *bounds])


def spec_reference():
    whole, sections = Spec.model_json_schema(), ["Spec"]
    parts = [f"# Spec reference\n\n{NOTE} [The spec](spec.md) has the rules that hold for all keys."]
    for name in sections:
        section, rows = whole["$defs"].get(name, whole), []
        for key, schema in section["properties"].items():
            default = schema.get("default")
            default = (
                "" if default in (None, "") else f"`{default if isinstance(default, str) else json.dumps(default)}`"
            )
            default = "required" if key in section.get("required", ()) else default
            rows.append([f"`{key}`", value(schema, sections), default, schema["description"].replace("<", "\\<")])
        heading = title(name)[0].upper() + title(name)[1:]
        parts.append(f"## {heading}\n\n{table(['Key', 'Value', 'Default', 'Meaning'], rows)}")
    return "\n\n".join(parts) + "\n"


def command_reference():
    parts = [f"# Command reference\n\n{NOTE} [Commands](commands.md) says how they work together."]
    for verb, command in get_command(app_with(VERBS)).commands.items():
        rows = []
        for each in command.params:
            shown = each.metavar or each.name.upper()
            if each.param_type_name == "option":
                shown = ", ".join(each.opts) + f" {shown}" * (not each.is_flag)
            default = "" if each.default is None or each.default is False else f"`{each.default}`"
            rows.append([f"`{shown}`", default, each.help])
        parts.append(f"## {verb}\n\n{command.help}\n\n{table(['Argument', 'Default', 'Meaning'], rows)}")
    return "\n\n".join(parts) + "\n"


PAGES = {"spec-reference.md": spec_reference, "command-reference.md": command_reference}

if __name__ == "__main__":
    for page, make in PAGES.items():
        Path(__file__).with_name(page).write_text(make())
