"""The main server drives the phases of the run that the API server hands it."""

import itertools
import logging

from orchestrator.domain.experiment import Phase
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER
from orchestrator.protocol.run_request import RunRequest
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.server.absence import advice_on_absence, prediction_without
from orchestrator.runtime.server.liveness import Restarted, listed
from orchestrator.runtime.server.phase_driver import Absent, PhaseDriver
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.transport.endpoint import Endpoint
from orchestrator.runtime.transport.roles import Membership


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda api: _serve_run(host, endpoint, api))


def _serve_run(host: Host, endpoint: Endpoint, api: Membership) -> None:
    request = api.take(RunRequest).message
    run, error = Run(host, api, request), None
    complete = len(request.earlier.phases) if request.earlier else 0
    for phase in run.experiment.phases[complete:]:
        if error := _drive(endpoint, run, phase):
            error = f"phase {phase.name}: {error}"
            break
    logging.info("the run %s", f"failed in {error}" if error else "is complete")
    run.reporter.run_ended(error)


def _drive(endpoint: Endpoint, run: Run, phase: Phase) -> str | None:
    """Returns why the phase failed, if it did. In training each team mends its own faults; a prediction is repeated."""
    absent: set[str] = set()
    deaths, retries = 0, run.experiment.retries
    for repeats in itertools.count():
        logging.info("phase %s starts", phase.name)
        if repeats:
            run.reporter.withdraw(f"{PREDICTIONS_FOLDER}/{phase.name}")
        driver, error = PhaseDriver(endpoint, run, phase, set(absent)), None
        try:
            driver.drive()
        except Absent as away:
            absent |= away.names
            _tell_of_absence(run, phase, f"no answer from {listed(away.names, run.labels)}", absent)
            continue
        except Restarted as death:
            deaths += 1
            if deaths <= retries:
                run.reporter.notice(f"{death}; repeating phase {phase.name} from its start")
                continue
            if prediction_without(run, phase, absent | death.names):
                absent |= death.names
                _tell_of_absence(run, phase, str(death), absent)
                continue
            error = f"{death}, and experiment.retries ({retries}) is used up. See `deploy logs` for why."
            error += advice_on_absence(run, death.names, phase)
        except RuntimeFault as fault:
            error = str(fault)
        finally:
            driver.close()
        driver.record(repeats, is_complete=error is None)
        break
    return error


def _tell_of_absence(run: Run, phase: Phase, cause: str, absent: set[str]) -> None:
    reduced = prediction_without(run, phase, absent)
    assert reduced
    text = f"{cause}; phase {phase.name} goes without {', '.join(reduced.left_out or sorted(absent))}"
    if reduced.unscored:
        text += f", so its scores leave out {reduced.unscored:,} rows that only they could predict"
    run.reporter.notice(text)
