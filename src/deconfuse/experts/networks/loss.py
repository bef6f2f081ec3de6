"""The loss of a mixture, for a training loop of your own."""

import math

import torch
from torch import Tensor, nn

from deconfuse.core.checks import check_choice
from deconfuse.core.devices import send
from deconfuse.core.errors import InputError


class MixtureLoss(nn.Module):
    """Each group trains the experts that fit it, in proportion to exp(-sharpness * its total loss).

    The value is the mean loss of a row under those proportions. Its gradient is that of the mixture's
    likelihood, with equal shares.

    Parameters
    ----------
    loss : "squared" or "cross_entropy"
        The squared error is the mean over outputs.
    sharpness : float
        It can be changed between steps. For cross-entropy, 1 is Bayes' rule. For standardised numbers, raise
        it from 1 to about 30 as training goes on. `math.inf` gives all to the best expert, as OSL does.
    uses : (K, classes) bool, optional
        The labels of each task, as in `label_graph(...).uses`. Each softmax is then over those alone.
    """

    uses: Tensor | None

    def __init__(self, loss: str = "squared", sharpness: float = 1.0, uses: object = None) -> None:
        super().__init__()
        check_choice("loss", loss, ("squared", "cross_entropy"))
        if uses is not None and loss == "squared":
            raise InputError("uses is for labels, and loss is 'squared'. Give loss='cross_entropy'.")
        self.loss, self.sharpness = loss, sharpness
        self.register_buffer("uses", None if uses is None else torch.as_tensor(uses, dtype=torch.bool))

    def forward(self, outputs: Tensor, targets: Tensor, groups: Tensor | None = None) -> Tensor:
        """
        Parameters
        ----------
        outputs : (n, K), (n, K, outputs) or (n, K, classes) logits
            With `uses`, also (n, classes): one set of logits, which the tasks share.
        targets : (n,) or (n, outputs) numbers, or (n,) class codes
        groups : (n,) integer ids, optional
            Only the rows of one batch are pooled, so keep a group's rows in the same batch.
        """
        losses, foreign = self._losses(outputs, targets)
        return (self._shares(losses, foreign, groups) * losses).sum(dim=1).mean()

    def assign_proba(self, outputs: Tensor, targets: Tensor, groups: Tensor | None = None) -> Tensor:
        """(n, K) the proportions in which each row's group goes to the experts."""
        return self._shares(*self._losses(outputs, targets), groups)

    def _losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """(n, K) twice: the losses, and 1 where the label is not one of the task's own, and has none."""
        given = f"outputs has shape {tuple(outputs.shape)} and targets {tuple(targets.shape)}."
        if self.uses is not None and outputs.ndim == 2:
            outputs = outputs[:, None].expand(-1, len(self.uses), -1)
        if self.loss == "squared":
            width = math.prod(outputs.shape[2:])
            if outputs.ndim < 2 or len(targets) != len(outputs) or targets.numel() != len(outputs) * width:
                raise InputError(f"{given} Give (n, K) and (n,), or (n, K, outputs) and (n, outputs).")
            errors = outputs.reshape(*outputs.shape[:2], width) - targets.reshape(-1, 1, width)
            return errors.square().mean(dim=2), errors.new_zeros(outputs.shape[:2])
        uses = outputs.new_ones(outputs.shape[1:], dtype=torch.bool) if self.uses is None else self.uses
        if outputs.ndim != 3 or targets.shape != outputs.shape[:1] or uses.shape != outputs.shape[1:]:
            raise InputError(
                f"{given} Give (n, K, classes) and (n,), with the K and the classes of any uses."
            )
        # Reading codes from a GPU would make each step wait. There `gather` refuses a wrong one.
        if targets.is_floating_point() or (
            targets.is_cpu and ((targets < 0) | (targets >= uses.shape[1])).any()
        ):
            raise InputError(f"targets must be integer class codes from 0 to {uses.shape[1] - 1}.")
        uses, targets = send(uses, outputs.device), send(targets, outputs.device).long()
        log_proba = outputs.masked_fill(~uses, torch.finfo(outputs.dtype).min).log_softmax(dim=2)
        given_label = log_proba.gather(2, targets[:, None, None].expand(-1, len(uses), 1))[..., 0]
        foreign = ~uses.T[targets]
        return -given_label.masked_fill(foreign, 0), foreign.float()

    def _shares(self, losses: Tensor, foreign: Tensor, groups: Tensor | None) -> Tensor:
        if not self.sharpness > 0:
            raise InputError(f"sharpness cannot be {self.sharpness!r}. Give a number above 0.")
        both = torch.stack([losses.detach().float(), foreign.float()], dim=2)
        if groups is not None:
            if groups.shape != losses.shape[:1]:
                raise InputError(f"groups has shape {tuple(groups.shape)}. Give an id for each of the rows.")
            ids = send(groups, both.device).long().contiguous()
            codes = torch.searchsorted(ids.sort().values, ids)  # `unique` would wait for a GPU
            both = torch.zeros_like(both).index_add_(0, codes, both)[codes]
        totals, misses = both.unbind(dim=2)
        # A group belongs to the tasks that lack the fewest of its labels.
        totals = totals.masked_fill(misses > misses.amin(dim=1, keepdim=True), math.inf)
        if self.sharpness == math.inf:
            return nn.functional.one_hot(totals.argmin(dim=1), totals.shape[1]).float()
        return (-self.sharpness * totals).softmax(dim=1)
