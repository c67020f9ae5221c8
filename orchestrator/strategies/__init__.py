"""How a group trains together. Each strategy is one package, which is found by its name.

__init__.py   TRAITS: what the rest of the product may know of it
settings.py   Keys and `resolve`: its keys in a spec, and their checks. Only the operator's side imports it
member.py     `member`: what a member does with a batch
server.py     `coordinator` and `aggregator`, if it has servers
"""

NAMES = (
    "fedavg",
    "fedbuff",
    "parameter_server",
    "allreduce",
    "pipeline",
    "ensemble",
)
