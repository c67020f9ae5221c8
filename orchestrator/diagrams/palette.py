"""The colours of each kind of entity and layer."""

from typing import NamedTuple


class Colours(NamedTuple):
    fill: str
    outline: str


_BLUE = Colours("#dbeafe", "#2563eb")
_GREEN = Colours("#dcfce7", "#15803d")
_AMBER = Colours("#fef3c7", "#b45309")
_VIOLET = Colours("#ede9fe", "#6d28d9")
_GREY = Colours("#f1f5f9", "#64748b")

DEVICE_COLOURS = Colours("#f8fafc", "#cbd5e1")
ENTITY_COLOURS = {"router": _BLUE, "source": _AMBER, "client": _GREEN, "main_server": _VIOLET, "api_server": _VIOLET}
LAYER_COLOURS = {
    **dict.fromkeys(("input", "scaling", "unscaling", "bounding", "flatten"), _GREY),
    **dict.fromkeys(("conv", "embedding", "module"), _BLUE),
    **dict.fromkeys(("lstm", "recurrent", "probabilistic"), _VIOLET),
    "pooling": _AMBER,
    "dense": _GREEN,
}
