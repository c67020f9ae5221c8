"""The main server drives the phases of the run that the API server hands it."""

import itertools
import logging

from orchestrator.domain.experiment import Phase
from orchestrator.protocol.run_request import RunRequest
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.server.liveness import Restarted
from orchestrator.runtime.server.phase import PhaseDriver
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
            break
    logging.info("the run %s", f"failed in {error}" if error else "is complete")
    run.reporter.run_ended(error)


def _drive(endpoint: Endpoint, run: Run, phase: Phase) -> str | None:
    """Returns why the phase failed, if it did. Every attempt gives the same result."""
    failures, saved_iterations = 0, run.saved_iterations()
    for attempt in itertools.count(1):
        logging.info("phase %s starts", phase.name)
        driver, error = PhaseDriver(endpoint, run, phase), None
        try:
            driver.drive()
        except Restarted as death:
            has_progressed = run.saved_iterations() != saved_iterations
            failures, saved_iterations = 1 if has_progressed else failures + 1, run.saved_iterations()
            if failures <= run.experiment.retries:
                run.reporter.notice(f"{death}; repeating phase {phase.name} from {_restart_point(run)}")
                continue
            error = f"{death}, and experiment.retries ({run.experiment.retries}) is used up. See `deploy logs` for why."
        except RuntimeFault as fault:
            error = str(fault)
        finally:
            driver.close()
        for team in list(run.unsent):
            run.send_latest(team)
        driver.record(attempt, is_complete=error is None)
        break
    return error and f"phase {phase.name}: {error}"


def _restart_point(run: Run) -> str:
    saved = [f"{name} at iteration {each.moment.iteration}" for name, each in run.checkpoints.items()]
    return f"its last checkpoint ({', '.join(saved[:5])})" if saved else "its start"
