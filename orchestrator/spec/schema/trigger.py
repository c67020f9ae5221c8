"""A trigger in a spec."""

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from orchestrator.domain.triggers import Trigger
from orchestrator.spec.schema.fields import Section, choose, mistake


def _word(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = choose(value, ["every_epoch", "every_round"])
    if not word:
        fix = "write every_epoch, every_round, or a mapping such as {every_iterations: 100}"
        raise mistake(f"'{value[:40]}' is not a trigger", fix)
    return {f"{word}s": 1}


class TriggerSpec(Section):
    """It fires when any of its keys holds."""

    every_epochs: int | None = Field(None, ge=1)
    """At each multiple. every_epoch alone stands for 1."""
    every_iterations: int | None = Field(None, ge=1)
    """At each multiple."""
    every_rounds: int | None = Field(None, ge=1)
    """At each multiple of a group's rounds. every_round alone stands for 1."""
    max_epochs: int | None = Field(None, ge=1, le=100_000)
    """From then on."""
    max_iterations: int | None = Field(None, ge=1)
    """From then on."""
    max_rounds: int | None = Field(None, ge=1)
    """From then on."""
    loss_below: float | None = None
    """The mean training loss since this trigger's last check."""
    score_above: float | None = None
    """The latest validation's accuracy, or R2."""
    no_improvement: int | None = Field(None, ge=1)
    """Validations since the best one; without validation, checks since the best training loss."""
    any: list["TriggerField"] | None = Field(None, min_length=1)
    """When one of these triggers fires."""
    all: list["TriggerField"] | None = Field(None, min_length=1)
    """When all of them do."""

    @model_validator(mode="after")
    def _says_something(self) -> "TriggerSpec":
        if not self.model_dump(exclude_none=True):
            raise mistake("the trigger has no condition", "add one, such as every_epochs: 1")
        return self

    def resolved(self) -> Trigger:
        return Trigger(
            **self.model_dump(exclude={"any", "all"}),
            any=tuple(each.resolved() for each in self.any or ()),
            all=tuple(each.resolved() for each in self.all or ()),
        )


TriggerField = Annotated[TriggerSpec, BeforeValidator(_word, json_schema_input_type=TriggerSpec | str)]
