"""Adam under the oldest PyTorch that a device may bring."""

import pytest

from orchestrator.domain.model import Optimizer


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_weights_that_the_fused_kernel_cannot_take_need_no_newer_argument(torch, monkeypatch, name):
    from orchestrator.runtime.optimizers import first_order

    adam = first_order.adam

    def adam_before_2_7(*tensors, **options):
        assert "decoupled_weight_decay" not in options
        adam(*tensors, **options)

    monkeypatch.setattr(first_order, "adam", adam_before_2_7)
    ours = torch.ones(3, dtype=torch.float64)
    theirs = ours.clone().requires_grad_()
    theirs.grad = torch.tensor([0.5, -0.1, 2.0], dtype=torch.float64)
    settings = Optimizer(name.lower(), lr=0.1, weight_decay=0.3, beta1=0.9, beta2=0.999, eps=1e-8)
    first_order.Adam(settings).step({"weight": ours}, {"weight": theirs.grad}, lr=0.1, lag=0)
    getattr(torch.optim, name)([theirs], lr=0.1, weight_decay=0.3).step()
    assert torch.equal(ours, theirs)
