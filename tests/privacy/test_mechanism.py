"""The accountant against known answers, and the draws, the noise and the clipping by themselves."""

import itertools
import logging
import math
import random
from collections import Counter

import pytest

from orchestrator.protocol.privacy import Account, Charge, merged
from orchestrator.protocol.record import RunRecord
from orchestrator.results.privacy.epsilon import epsilon_of
from orchestrator.results.privacy.spending import spent_by
from orchestrator.wording import privacy_text


def charge(noise, fraction, rounds, run="a"):
    return Charge(run, "train", "fed", noise, fraction, rounds)


@pytest.mark.parametrize(
    ("noise", "fraction", "rounds", "rdp", "pld"),
    [
        (1, 1, 1, 4.7285, 4.3772),
        (5, 1, 100, 10.7255, 9.9973),
        (1, 0.1, 100, 7.9039, 7.0466),
        (1, 0.01, 1000, 2.1014, 1.8282),
        (1.1, 256 / 60_000, 14_063, 2.5967, 2.3818),
    ],
)
def test_epsilon_is_the_known_answer(accountant, caplog, noise, fraction, rounds, rdp, pld):
    handlers = list(logging.root.handlers)
    parts = [charge(noise, fraction, rounds // 3), charge(noise, fraction, rounds - rounds // 3, run="b")]
    assert epsilon_of(parts, 1e-5) == pytest.approx((pld, rdp), abs=1e-4)
    assert logging.root.handlers == handlers and not caplog.records


@pytest.mark.parametrize(
    ("noise", "fraction", "rounds", "delta"),
    [(1e-12, 0.5, 10**7, 1e-5), (1e6, 1, 1, 1e-5), (1, 0.1, 10, 1e-300), (300, 1, 10**7, 1e-5), (2, 1e-9, 5, 0.9)],
)
def test_any_setting_has_a_finite_epsilon(accountant, noise, fraction, rounds, delta):
    best, rdp = epsilon_of([charge(noise, fraction, rounds)], delta)
    assert 0 <= best <= rdp < math.inf


def test_epsilon_is_shown_rounded_up():
    assert privacy_text(2.3818, 1e-5, 1) == "epsilon 2.39 at delta 1e-05, for 1 round"
    assert privacy_text(0.00001, 1e-5, 1).startswith("epsilon 0.0001 ")


def test_rounds_that_two_files_tell_of_are_paid_for_once():
    assert merged([charge(1, 1, 4), charge(1, 1, 2, run="b"), charge(1, 1, 9), charge(1, 1, 5)]) == [
        charge(1, 1, 9),
        charge(1, 1, 2, run="b"),
    ]


@pytest.mark.parametrize(("collected", "rounds"), [(True, 7), (False, 7 + 50)])
def test_a_run_that_may_have_gone_on_unseen_pays_for_all_that_it_could_do(collected, rounds):
    account = Account(clip=1, noise=1, fraction=1, delta=1e-5, first_run="a", planned={"train": 50}, paid={"train": 7})
    record = RunRecord(run="a", cluster="c", target="ssh", collected=collected, privacy={"fed": account})
    assert spent_by(record, "fed") == [charge(1, 1, rounds)]


def test_each_participant_is_drawn_independently(accountant, torch):
    from orchestrator.runtime.privacy.randomness import PoissonSelector

    selector, available, rounds = PoissonSelector(0.3), [2, 5, 11], 20_000
    draws = Counter(tuple(selector.select(number, available)) for number in range(rounds))
    for size in range(4):
        chance = 0.3**size * 0.7 ** (3 - size)
        for drawn in itertools.combinations(available, size):
            assert abs(draws[drawn] - chance * rounds) < 6 * math.sqrt(chance * rounds)
    assert PoissonSelector(1).select(0, available) == available
    assert 30 < len(PoissonSelector(1e-13).select(0, range(10**15))) < 200  # It never looks at the others.


def test_no_seed_repeats_the_noise_or_the_draw_and_the_noise_is_normal(accountant, torch):
    from scipy import stats

    from orchestrator.runtime.privacy.randomness import PoissonSelector, add_noise

    noises, draws = [], []
    for _ in range(2):
        torch.manual_seed(0)
        random.seed(0)
        noises.append(torch.full((200_001,), 5.0))
        add_noise(noises[-1], 3)
        draws.append(PoissonSelector(0.5).select(0, range(100)))
    first, second = ((each.double() - 5) / 3 for each in noises)
    assert stats.kstest(first, "norm").pvalue > 1e-8 and abs(first.std() - 1) < 0.01 and 3.8 < first.abs().max() < 7
    assert abs((first * second).mean()) < 0.015 and draws[0] != draws[1]
    spectrum = torch.fft.rfft(first).abs().square()
    assert (torch.fft.irfft(spectrum)[1:] / len(first)).abs().max() < 0.02  # No stretch of it repeats another.


def test_clipping_bounds_all_tensors_together_however_large_they_are(torch):
    from orchestrator.runtime.transforms.clip import Clip
    from orchestrator.runtime.transforms.update import Update

    for scale in (1, 1e30):
        clipped = Clip(1)(Update({"a": torch.tensor([3.0 * scale]), "b": torch.tensor([[4.0 * scale]])}, weight=600))
        assert [each.item() for each in clipped.gradients.values()] == pytest.approx([0.6, 0.8])
        assert clipped.weight == 1
