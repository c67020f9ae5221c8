"""A fill and an outline for each kind of entity and layer."""

_BLUE, _GREEN, _AMBER = ("#dbeafe", "#2563eb"), ("#dcfce7", "#15803d"), ("#fef3c7", "#b45309")
_VIOLET, _GREY = ("#ede9fe", "#6d28d9"), ("#f1f5f9", "#64748b")

COLOURS = {"router": _BLUE, "source": _AMBER, "client": _GREEN, "main_server": _VIOLET, "api_server": _VIOLET}
LAYER_COLOURS = {
    **dict.fromkeys(("input", "scaling", "unscaling", "bounding", "flatten"), _GREY),
    **dict.fromkeys(("conv", "embedding", "module"), _BLUE),
    **dict.fromkeys(("lstm", "recurrent", "probabilistic"), _VIOLET),
    "pooling": _AMBER,
    "dense": _GREEN,
}
