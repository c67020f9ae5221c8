"""What Hypothesis draws for tests: models, and junk to damage documents with."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

reuses_folder = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=3 * settings.default.max_examples
)

numbers = st.integers(1, 12)
windows = st.fixed_dictionaries(
    {"kernel": st.lists(st.integers(1, 3), min_size=2, max_size=2)},
    optional={"stride": st.integers(1, 11), "size": numbers, "padding": st.sampled_from([0, 1, "2x1", "same"])},
)
anything = st.one_of(
    windows,
    numbers,
    st.sampled_from(["flatten", "probabilistic", "unscaling", "bounding", "scaling", "6x6", "2x3x2"]),
    st.fixed_dictionaries({"type": st.sampled_from(["lstm", "recurrent", "probabilistic", "conv"]), "size": numbers}),
)
models = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["nn", "classification", "forecasting", "image_classification"]),
        "layers": st.tuples(st.sampled_from(["36", "6x6", "6x3x2"]), st.lists(anything, max_size=3), numbers).map(
            lambda parts: [parts[0], *parts[1], parts[2]]
        ),
    }
)


words = st.text(st.characters(exclude_categories=["Cs"]), max_size=8).filter(lambda text: text != "<<")
values = st.recursive(
    st.none() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=8,
)


junk = values | st.sampled_from(
    ["-1", "0", "1e99", "w", "r1", "edge", "fed", "c", "mainServer", [], {}, ["w", "w"], [[]]]
)


def places(value, path=()):
    """The path to every item of a document."""
    if not isinstance(value, dict | list):
        return
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))
