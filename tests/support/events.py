"""Listening to what a command says."""

from orchestrator.events import Events


class Warnings(Events):
    def __init__(self):
        self.texts = []

    def warning(self, text):
        self.texts.append(text)


def run_with_warnings(workspace, **options):
    heard = Warnings()
    return workspace.project(events=heard).run(**options), heard.texts
