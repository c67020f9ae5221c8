import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from pydantic_core import PydanticCustomError

from orchestrator import locations
from orchestrator.spec.schema.fields import PLAIN_PIN, pinned


@given(st.from_regex(PLAIN_PIN, fullmatch=True))
def test_what_passes_as_a_plain_pin_is_one_to_the_full_parser(text):
    [pin] = Requirement(text).specifier
    assert pin.operator == "==" and "*" not in pin.version


@pytest.mark.parametrize("text", ["numpy", "numpy>=2", "numpy==2.*", "numpy==2.", 'numpy==2; platform == "linux"'])
def test_anything_else_must_be_pinned_and_well_formed(text):
    with pytest.raises(PydanticCustomError, match="not a pinned requirement"):
        pinned(text)


def test_the_bundled_pins_need_no_full_parser():
    files = locations.bundled("playbooks").rglob("*.txt")
    pins = [line for file in files for line in file.read_text().splitlines() if "==" in line]
    assert pins and [pin for pin in pins if not PLAIN_PIN.fullmatch(pin)] == []
