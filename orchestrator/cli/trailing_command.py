"""A verb that ends in `-- COMMAND`. The parser drops the `--`, and so could not tell a SPEC from the command."""

from typing import Any

import typer
from typer.core import TyperCommand

_KEY = "deploy.command"


class WithTrailingCommand(TyperCommand):
    # The context's class is Click's or Typer's own copy of it, by Typer's version.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_KEY] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..." if self.name == "exec" else "[-- COMMAND...]"]


def trailing_command(context: typer.Context) -> list[str]:
    return list(context.meta[_KEY])
