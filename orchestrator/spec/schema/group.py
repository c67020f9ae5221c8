"""The keys of a group: the common ones, and those of every strategy."""

from typing import TYPE_CHECKING

from orchestrator import strategies
from orchestrator.spec.resolve.strategy_settings import settings_of
from orchestrator.spec.schema.group_keys import CommonKeys

if TYPE_CHECKING:
    GroupSpec = CommonKeys
else:
    # Pydantic lists the keys of later bases first.
    _BASES = [settings_of(name).keys_class for name in reversed(strategies.NAMES)]

    class GroupSpec(*(base for base in _BASES if base is not CommonKeys)):
        pass
