"""Start one entity: `python -m orchestrator.runtime CLUSTER ENTITY`."""

import importlib
import logging
import os
import sys
import traceback
from pathlib import Path

from orchestrator.runtime.host import Host, RuntimeFault

logging.basicConfig(format="%(message)s", level=logging.INFO)
try:
    host = Host.load(Path(os.environ["DEPLOY_RELEASE"]), *sys.argv[1:])
    os.chdir(os.environ["DEPLOY_STATE"])
    importlib.import_module(f"orchestrator.runtime.entities.{host.entity.kind}").main(host)
except RuntimeFault as fault:
    logging.error("%s", fault)
except Exception:
    traceback.print_exc()
os._exit(1)  # an open Zenoh session would hang or abort an orderly exit
