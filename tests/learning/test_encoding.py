"""Tensors as compression encodes them."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.domain.compression import Compression

KINDS = [Compression("float16"), Compression("int8"), Compression("top_k", 0.1)]


def round_trip(compression, flat, shards):
    from orchestrator.runtime.transforms.encoding import decode, encode

    encoded = encode(compression, flat, shards)
    assert encoded.nbytes == compression.encoded_bytes(len(flat), shards)
    return decode(compression, encoded, shards)


@pytest.mark.parametrize("compression", KINDS, ids=lambda each: each.type)
@given(count=st.integers(1, 900), shards=st.integers(1, 5), exponent=st.integers(-30, 30), seed=st.integers(0, 99))
def test_the_error_is_within_the_encodings_step_at_any_scale(torch, compression, count, shards, exponent, seed):
    flat = torch.randn(count, generator=torch.Generator().manual_seed(seed)) * 10.0**exponent
    decoded = round_trip(compression, flat, shards)
    if compression.type != "top_k":
        step = 2.0**-10 if compression.type == "float16" else 1 / 126
        assert (decoded - flat).abs().max() <= flat.abs().max() * step / 2
        return
    for part, arrived in zip(flat.tensor_split(shards), decoded.tensor_split(shards), strict=True):
        largest = part.abs().topk(math.ceil(len(part) / 10)).indices
        assert torch.equal(arrived, torch.zeros_like(part).index_copy(0, largest, part[largest]))


@pytest.mark.parametrize("compression", KINDS, ids=lambda each: each.type)
@pytest.mark.parametrize("value", [0, 1e-44, 3e38, math.inf, -math.inf, math.nan])
def test_only_what_is_finite_arrives_finite(torch, compression, value):
    flat = torch.zeros(300)
    flat[270] = value
    decoded = round_trip(compression, flat, shards=1)
    assert decoded.isfinite().all() == math.isfinite(value)
    if math.isfinite(value):
        torch.testing.assert_close(decoded, flat, atol=1e-38, rtol=1e-3)


def test_an_update_that_is_not_finite_does_not_spoil_the_next(torch):
    from orchestrator.runtime.transforms.compress import Compress
    from orchestrator.runtime.transforms.update import Update

    residuals = {}
    compress = Compress(KINDS[2], 1, residuals)
    compress(Update({"w": torch.arange(100.0)}))
    compress(Update({"w": torch.full((100,), math.nan)}))
    assert torch.equal(residuals["w"], torch.arange(100.0) * (torch.arange(100) < 90))
