"""Import the links. The conn document says only that two entities are linked; a spec says who dials whom."""

from collections.abc import Collection

from orchestrator.domain.topology import API_SERVER, MAIN_SERVER
from orchestrator.importer.draft import Draft
from orchestrator.importer.entities import EntityKeys
from orchestrator.importer.names import as_name
from orchestrator.importer.stock_files import StockFile
from orchestrator.importer.stock_schema import StockConn, StockDc

_MAP = ("connectionsMap",)


def import_links(draft: Draft, conn: StockFile[StockConn], entities: dict[str, EntityKeys], dc: StockDc) -> None:
    file = conn.document
    routers = {router.name.strip() for router in dc.routers} & entities.keys()
    dials = _find_dials(conn, entities, routers)
    api_routers = dials.pop(API_SERVER)
    if not set(api_routers) <= set(dials[MAIN_SERVER]):
        file.note(_MAP, f"{API_SERVER} uses the main server's routers, not its own")
    for name, stock_names in dials.items():
        dialled = [as_name(each) for each in stock_names]
        if name in routers:
            if dialled:
                entities[name]["links"] = dialled
            # A router that is cut off is a mistake of this file, not of the DC document that defines it.
            draft.trace(("routers", as_name(name)), file, (*_MAP, name))
        elif not dialled:
            file.report(_MAP, f"{name} is linked to no router", f"add {name} to a router's list")
        elif len(dialled) > 1:
            entities[name]["router"] = dialled
            file.note(_MAP, f"only routers forward, so {name} uses {dialled[0]} and fails over to the rest")
        elif len(routers) > 1:  # A spec need not name its only router.
            entities[name]["router"] = dialled[0]


def _find_dials(conn: StockFile[StockConn], entities: Collection[str], routers: set[str]) -> dict[str, list[str]]:
    """The routers that each entity dials. Of two routers, the one that lists the link first dials."""
    file = conn.document
    dials: dict[str, list[str]] = {name: [] for name in entities}
    for key, listed in conn.content.connectionsMap.items():
        origin = (*_MAP, key)
        first = key.strip()
        for second in filter(None, map(str.strip, listed)):
            caller, called = (first, second) if second in routers else (second, first)
            if unknown := [end for end in (first, second) if end not in entities]:
                file.note(origin, f"{unknown[0]} is not an entity on any device, so its link is left out")
            elif called not in routers or caller == called:
                if {first, second} != {MAIN_SERVER, API_SERVER}:
                    file.note(origin, f"a link from {first} to {second} carries nothing, so it is left out")
            elif called not in dials[caller] and caller not in dials[called]:
                dials[caller].append(called)
    return dials
