"""Zenoh's access control, which ties the sender and receiver in a frame's key to the certificate on the link."""

from collections.abc import Sequence
from typing import TypedDict

from orchestrator.protocol.access import AccessList, Grant, common_name

ANYONE = "*"


class Rule(TypedDict):
    id: str
    permission: str
    flows: list[str]
    messages: list[str]
    key_exprs: list[str]


def key(receiver: str, sender: str) -> str:
    return f"to/{receiver}/{sender}"


def access_control(access: AccessList) -> dict[str, object]:
    """A section of Zenoh's configuration. What it does not allow is dropped, in whichever mode a peer connects."""
    # A publisher sends nothing until it has heard of a subscriber, so all may hear of them.
    rules = [_rule("subscribers", "allow", "egress", "declare_subscriber", [key(ANYONE, ANYONE)])]
    subjects = []
    policies = []
    for grant in access.grants:
        subject = f"device/{grant.device}"
        own = _rules(grant)
        rules += own
        subjects.append({"id": subject, "cert_common_names": [common_name(grant.device)]})
        policies.append({"subjects": [subject], "rules": ["subscribers", *(rule["id"] for rule in own)]})
    if not subjects:  # Zenoh refuses empty lists
        subjects.append({"id": "nobody", "cert_common_names": ["nobody"]})
        policies.append({"subjects": ["nobody"], "rules": ["subscribers"]})
    return {"enabled": True, "default_permission": "deny", "rules": rules, "subjects": subjects, "policies": policies}


def _rules(grant: Grant) -> list[Rule]:
    if grant.is_inverted:
        return _standing_for(grant.device, "allow", [ANYONE]) + _standing_for(grant.device, "deny", grant.names)
    return _standing_for(grant.device, "allow", grant.names)


def _standing_for(device: str, permission: str, names: Sequence[str]) -> list[Rule]:
    sent = [key(ANYONE, name) for name in names]
    received = [key(name, ANYONE) for name in names]
    if not sent:
        return []
    return [
        _rule(f"{device}/{permission}/send", permission, "ingress", "put", sent),
        _rule(f"{device}/{permission}/subscribe", permission, "ingress", "declare_subscriber", received),
        _rule(f"{device}/{permission}/receive", permission, "egress", "put", received),
    ]


def _rule(name: str, permission: str, flow: str, message: str, keys: list[str]) -> Rule:
    return {"id": name, "permission": permission, "flows": [flow], "messages": [message], "key_exprs": keys}
