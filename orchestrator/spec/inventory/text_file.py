"""A file that is read as a spec is, before it is known to be YAML."""

import json

from orchestrator.spec.document import Document


class TextFile(Document):
    content: str

    def _parse(self) -> dict[str, object]:
        self.content = self.text.decode(json.detect_encoding(self.text), "replace")
        return {}
