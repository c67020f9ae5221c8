"""Check an experiment against the files that its sources read on their own devices."""

from collections.abc import Collection
from dataclasses import replace

from orchestrator.compiler.build import Checked, check
from orchestrator.events import Events
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.earlier_answers import NeverAsked
from orchestrator.spec.cluster import Cluster


def check_own_files(
    checked: Checked, device_data: DeviceData, classes: tuple[str, ...], events: Events
) -> tuple[Checked, list[str]]:
    """Also returns the sources whose streams are left out: their devices are away, and no run has read their files so.

    `classes` are those of a run that is resumed.
    """
    cluster = checked.cluster
    streamed = dict.fromkeys(stream.source for phase in cluster.phases for stream in phase.streams)
    owners = [source for source in streamed if cluster.entities[source].file]
    if not owners:
        return checked, []
    events.step("Reading the sources' own files on their devices")
    told = checked.warnings()
    away = [source for source in owners if not device_data.reaches(source)]
    left_out = [source for source in away if not device_data.answers.has(source)]
    while True:
        try:
            checked = check(_without_streams(cluster, left_out), needs_data=True, remote=device_data, classes=classes)
            break
        except NeverAsked as unknown:
            left_out.append(unknown.source)
    for text in dict.fromkeys(checked.warnings()):
        if text not in told:
            events.warning(text)
    for source in away:
        if source in left_out:
            events.warning(f"{source}'s own file cannot be read now, so this run goes without its rows to the end")
        else:
            events.warning(f"{source}'s own file cannot be read now, so it is taken to be as the last run found it")
    return checked, left_out


def _without_streams(cluster: Cluster, sources: Collection[str]) -> Cluster:
    phases = []
    for phase in cluster.phases:
        streams = tuple(stream for stream in phase.streams if stream.source not in sources)
        phases.append(phase if streams == phase.streams else replace(phase, streams=streams, is_narrowed=True))
    return replace(cluster, phases=tuple(phases)) if sources else cluster
