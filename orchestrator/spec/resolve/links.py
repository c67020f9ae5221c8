"""Settle which routers each entity dials."""

from dataclasses import replace

from orchestrator.domain.topology import Entity
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.names import Namespace
from orchestrator.spec.schema.cluster import AttachedSpec, Spec


def link_entities(
    document: Document, spec: Spec, names: Namespace, entities: dict[str, Entity], origins: dict[str, KeyPath]
) -> dict[str, Entity]:
    """The entities with their `routers`. Mistakes are added to the document's."""
    routers = [name for name, entity in entities.items() if entity.kind == "router"]
    # The entities on a counted device share one definition, which is expanded, and so reported, only once.
    expanded: dict[KeyPath, list[str]] = {}
    linked = {}
    for name, entity in entities.items():
        origin = ("main_server",) if entity.kind == "api_server" else origins[name]
        if entity.kind == "router":
            key = str(origin[-1])
            links = spec.routers[key].links
            if origin not in expanded:
                expanded[origin] = names.expand_all(links, (*origin, "links"), "router")
            if name == key and name in links:
                document.report((*origin, "links"), f"{name} links to itself", "name another router")
            dialled = [router for router in expanded[origin] if router != name]
        else:
            attached = _definition(spec, origin)
            if origin not in expanded:
                expanded[origin] = _named_routers(document, names, attached, origin, routers)
            dialled = list(expanded[origin])
            if attached.router and len(attached.router) == 1:
                # One name for several routers sets no order, so the one on the entity's own device goes first.
                dialled.sort(key=lambda router: entities[router].device != entity.device)
        linked[name] = replace(entity, routers=tuple(dialled))
    return linked


def has_all_links(document: Document, spec: Spec, names: Namespace, origins: dict[str, KeyPath]) -> bool:
    """Whether no link between routers was lost to a mistake."""
    if any(path[0] == "routers" and "port" not in path for path in document.dropped):
        return False
    placed = {str(origin[-1]) for origin in origins.values() if origin[0] == "routers"}
    return all(link in names for key in placed for link in spec.routers[key].links)


def _definition(spec: Spec, origin: KeyPath) -> AttachedSpec:
    match origin:
        case ("sources", str(key)):
            return spec.sources[key]
        case ("clients", str(key)):
            return spec.clients[key]
    return spec.main_server


def _named_routers(
    document: Document, names: Namespace, spec: AttachedSpec, path: KeyPath, routers: list[str]
) -> list[str]:
    if spec.router:
        return names.expand_all(spec.router, (*path, "router"), "router")
    if len(routers) > 1:
        cause = f"no router reaches {path[-1]}, because it names none"
        document.report((*path, "router"), cause, f"add `router: {routers[0]}`, or another router")
        return []
    return routers
