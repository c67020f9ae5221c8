"""How a spec names a Hugging Face repository, or a file or folder in one."""

import re
from dataclasses import dataclass

PREFIX = "hf://"
_NAME = r"\w[\w.-]{0,95}"
_ADDRESS = re.compile(rf"hf://({_NAME}/{_NAME})(?:@({_NAME}))?((?:/(?!\.\.?(?:/|$))[\w.+=-]+)*)/?", re.ASCII)


@dataclass(frozen=True)
class HubAddress:
    repository: str  # owner/name
    revision: str  # a branch, a tag or a commit
    path: str  # empty for the whole repository

    @classmethod
    def parse(cls, text: str) -> "HubAddress | None":
        match = _ADDRESS.fullmatch(text)
        return cls(match[1], match[2] or "main", match[3].lstrip("/")) if match else None

    def __str__(self) -> str:
        return f"{PREFIX}{self.repository}@{self.revision}/{self.path}".rstrip("/")
