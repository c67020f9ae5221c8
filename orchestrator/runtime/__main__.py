"""Start one entity: `python -m orchestrator.runtime CLUSTER ENTITY`."""

import faulthandler
import gc
import importlib
import logging
import os
import sys
import traceback
from pathlib import Path

from orchestrator.runtime.host import Host, RuntimeFault

logging.basicConfig(format="%(message)s", level=logging.INFO)
faulthandler.enable()  # A crash in native code would otherwise leave no trace in the log.
gc.disable()  # Imports make little garbage, and looking for it takes a seventh of the time to import PyTorch.
try:
    host = Host.load(Path(os.environ["DEPLOY_RELEASE"]), *sys.argv[1:])
    os.chdir(os.environ["DEPLOY_STATE"])
    entity = importlib.import_module(f"orchestrator.runtime.entities.{host.entity.kind}")
    gc.freeze()
    gc.enable()
    entity.main(host)
except RuntimeFault as fault:
    logging.error("%s", fault)
except Exception:
    traceback.print_exc()
os._exit(1)  # an open Zenoh session would hang or abort an orderly exit
