"""One run as the API server sees it: it hands the run to the main server, and keeps all that comes back."""

import logging
import threading
import traceback
from collections import Counter
from collections.abc import Mapping

from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol import events
from orchestrator.protocol.env_values import hide_values
from orchestrator.protocol.privacy import Receipt
from orchestrator.protocol.record import RunAbout
from orchestrator.protocol.run_request import CancelRun, RunRequest
from orchestrator.runtime.api.event_log import EventLog
from orchestrator.runtime.api.run_files import RunFiles
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.liveness import Restarted, Watch
from orchestrator.runtime.transport.endpoint import Endpoint

MAX_DROP_EVENTS = 5000  # after so many, only the phases' own figures count dropped updates


class RunState:
    def __init__(
        self, endpoint: Endpoint, number: int, request: RunRequest, about: RunAbout, env: Mapping[str, str]
    ) -> None:
        """`number` orders the runs on this device. The values in `env` are kept out of the results."""
        self.name = about.run
        self._env = env
        self._dropped: Counter[str] = Counter()  # of each straggler, in the phase in progress
        self._drop_events = 0
        patience = read_exp(request.exp).patience
        self._files = RunFiles(self.name, number)
        self.log = EventLog(self._files)
        self.log.add(events.RunStarted(about, self._files.inputs, request.earlier))
        self._files.publish()
        self._talk = endpoint.lead({MAIN_SERVER: ""}, patience)
        self._talk.watch = Watch(self._talk, {MAIN_SERVER: "the main server"}, patience, self._notice).check
        threading.Thread(target=self._run, args=(request,), daemon=True).start()

    def cancel(self) -> None:
        try:
            self.log.add(events.CancelRequested())
        except OSError as failure:  # a full disk must not keep a run from being stopped
            logging.error("the request to stop run %s was not saved: %s", self.name, failure)
        self._talk.send(MAIN_SERVER, CancelRun())

    def _run(self, request: RunRequest) -> None:
        logging.info("run %s starts", self.name)
        try:
            self._talk.roll_call()
            self._talk.send(MAIN_SERVER, request)
            error = self._keep_events()
        except Restarted:
            error = f"the main server died, and the run with it. See `deploy logs -e {MAIN_SERVER}`, then run again."
        except RuntimeFault as fault:
            error = str(fault)
        except OSError as failure:
            error = f"the API server cannot store the results: {failure}. Free some space on its device."
        except Exception:
            error = f"the API server failed: {traceback.format_exc()}"
        self._talk.close()
        self._end(error and hide_values(error, self._env))

    def _keep_events(self) -> str | None:
        """Returns why the run failed, if it did."""
        while True:
            received = self._talk.take(events.Event)
            self._talk.check()
            self._files.remove_retired()
            if isinstance(received.message, events.RunEnded):
                return received.message.error
            self._keep(received.message, received.payload)

    def _keep(self, event: events.Event, payload: bytearray) -> None:
        """A file is on the disk before a follower hears of it, and leaves the disk only afterwards."""
        match event:
            case events.Noticed(text):
                event = events.Noticed(hide_values(text, self._env))
            case events.FileStored(name, replaces):
                self._files.store(name, payload)
                if replaces and replaces != name:
                    self._files.retire(replaces)
            case events.FileAppended(name):
                self._files.append(name, payload, is_durable=True)
            case events.PhaseStarted():
                self._dropped.clear()
            case events.PhaseProgressed(_, dropped):
                self._log_drops(Counter(dropped))
        self.log.add(event)
        if isinstance(event, events.FilesWithdrawn):
            self._files.withdraw(event.folder)
        elif isinstance(event, events.RoundsPaid):
            self._talk.send(MAIN_SERVER, Receipt())

    def _notice(self, text: str) -> None:
        self._keep(events.Noticed(text), bytearray())

    def _log_drops(self, dropped: Counter[str]) -> None:
        """Progress is not kept, so each drop gets an event of its own."""
        for worker, count in (dropped - self._dropped).items():
            self._drop_events += 1
            if self._drop_events <= MAX_DROP_EVENTS:
                self.log.add(events.UpdatesDropped(worker, count))
        self._dropped |= dropped

    def _end(self, error: str | None) -> None:
        try:
            try:
                self._files.remove_retired(older_than=0)
            finally:
                self.log.end(error)
        except OSError as failure:
            logging.error("the end of run %s was not saved: %s. Collect it now.", self.name, failure)
        logging.info("run %s %s", self.name, f"failed: {error}" if error else "is complete")
