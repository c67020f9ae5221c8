"""Federated averaging with personal tensors, in plain PyTorch. Its users need the `torch` fixture."""

import copy

from tests.support import reference

BATCH = 32


class Personalised:
    """Each participant has a whole model and an optimizer. A round replaces all its tensors but the personal ones."""

    def __init__(self, start, shares, is_personal, make_optimizer):
        digits = reference.digits()
        self.rows = [digits[list(share)] for share in shares]
        self.models = [copy.deepcopy(start) for _ in shares]
        self.shared = {name: x.clone() for name, x in start.state_dict().items() if not is_personal(name)}
        self._make_optimizer = make_optimizer
        self.new_phase()

    def new_phase(self):
        self.optimizers = [self._make_optimizer(model.parameters()) for model in self.models]

    def round(self, drawn=None, proximal=0):
        """`drawn` has participants, or the batches of each. By default all make one pass."""
        import torch

        drawn = range(len(self.models)) if drawn is None else drawn
        batches = drawn if isinstance(drawn, dict) else {number: self.rows[number].split(BATCH) for number in drawn}
        for number, own in batches.items():
            model, optimizer = self.model(number).train(), self.optimizers[number]
            for batch in own:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, -1].long())
                shared = [(x, self.shared[name]) for name, x in model.named_parameters() if name in self.shared]
                (loss + proximal / 2 * sum((x - anchor).square().sum() for x, anchor in shared)).backward()
                optimizer.step()
        total = sum(len(self.rows[number]) for number in batches)
        self.shared = {
            name: sum(self.models[n].state_dict()[name] * (len(self.rows[n]) / total) for n in batches)
            for name in self.shared
        }

    def model(self, number):
        self.models[number].load_state_dict(self.shared, strict=False)
        return self.models[number].eval()

    def scores(self, number, rows):
        """Its loss and its accuracy."""
        import torch

        with torch.no_grad():
            outputs, labels = self.model(number)(rows[:, :-1]), rows[:, -1].long()
        return torch.nn.functional.cross_entropy(outputs, labels).item(), (
            outputs.argmax(1) == labels
        ).double().mean().item()

    def scores_in_turn(self, rows):
        """The loss and the accuracy when the participants take the batches in turn."""
        batches = list(enumerate(rows.split(BATCH)))
        scores = [self.scores(place % len(self.models), batch) for place, batch in batches]
        return tuple(sum(scores[place][kind] * len(batch) for place, batch in batches) / len(rows) for kind in (0, 1))
