"""The main server drives the phases of the run that the API server hands it."""

import logging

from orchestrator.runtime.coordination.phase import PhaseDriver
from orchestrator.runtime.coordination.run import Run
from orchestrator.runtime.entities.service import bring_up
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.links.endpoint import Endpoint
from orchestrator.runtime.links.roles import Membership


def main(host: Host) -> None:
    endpoint = Endpoint(host, host.entity.name)
    bring_up(host, endpoint)
    endpoint.serve(lambda api: _serve_run(endpoint, api))


def _serve_run(endpoint: Endpoint, api: Membership) -> None:
    run, error = Run(api, api.take("run").fields), None
    for phase in run.experiment.phases:
        logging.info("phase %s starts", phase.name)
        driver = PhaseDriver(endpoint, run, phase)
        try:
            driver.drive()
        except RuntimeFault as fault:
            error = f"phase {phase.name}: {fault}"
        finally:
            driver.close()
        run.record["phases"].append(driver.summary() | {"complete": error is None})
        run.tell("record", record=run.record)
        if error:
            break
    logging.info("the run %s", f"failed in {error}" if error else "is complete")
    run.tell("end", error=error)
