"""What the rows that have left a stream's pool said about each mean, as sufficient statistics."""

from dataclasses import dataclass, replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.statistics import Derivatives, Statistics
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import Surface, gram, times


@dataclass(frozen=True, eq=False)
class Archive:
    """Their log-likelihood is `moment @ coef - coef @ gram @ coef / 2`, on the basis of the means."""

    gram: Floats  # (1, domains, outputs, size, size)
    moment: Floats  # (1, domains, outputs, size)
    groups: Floats  # (1, domains)
    rows: Floats  # (1, domains)

    @classmethod
    def empty(cls, mixture: Mixture) -> "Archive":
        coef, none = mixture.experts.mean.coef, np.zeros((1, mixture.n_domains))
        return cls(np.zeros((*coef.shape, coef.shape[-1])), np.zeros(coef.shape), none, none)

    @classmethod
    def reconstructed(cls, pool: Statistics, mixture: Mixture, rows: Floats, penalised: bool) -> "Archive":
        """The sums of rows that are gone, recovered from a fitted mixture.

        Added to the pool's, they give the mixture's coefficients and their covariance again.
        """
        assert mixture.uncertainty is not None
        mean = mixture.experts.mean
        prior = np.repeat(mean.precision, mean.basis.widths, axis=-1) * penalised
        prior[..., 0] = 0
        missing = np.linalg.pinv(mixture.uncertainty.mean, hermitian=True) - pool.mean.gram
        strengths, axes = np.linalg.eigh(missing - prior[..., None] * np.eye(mean.basis.size))
        squares = axes * strengths.clip(0)[..., None, :] @ axes.mT
        # The prior's gradient is left out: a term that is switched off has too little curvature to balance
        # it.
        moment = times(squares, mean.coef) - pool.mean.gradient
        gone = (rows - pool.rows).clip(0)
        return cls(squares, moment, gone * pool.groups / pool.rows, gone)

    def plus(self, totals: Statistics, mean: Surface) -> "Archive":
        """Add the statistics of more rows, which were computed at these means."""
        moment = totals.mean.gradient + times(totals.mean.gram, mean.coef)
        sums = totals.mean.gram, moment, totals.groups, totals.rows
        return Archive(*(old + new for old, new in zip(vars(self).values(), sums, strict=True)))

    def added_to(self, totals: Statistics, mean: Surface) -> Statistics:
        gradient = totals.mean.gradient + self.moment - times(self.gram, mean.coef)
        return replace(totals, mean=Derivatives(totals.mean.gram + self.gram, gradient))

    def of_domains(self, valid: np.ndarray) -> "Archive":
        """With a domain for each entry of `valid`, the new ones last. Those not valid lose their sums."""

        def kept(sums: Floats) -> Floats:
            grown = np.zeros((1, len(valid), *sums.shape[2:]))
            grown[:, : sums.shape[1]] = sums
            return grown

        archive = Archive(*map(kept, vars(self).values()))
        archive.gram[:, ~valid], archive.moment[:, ~valid] = 0, 0
        return archive

    def rebased(self, old: Surface, new: Surface, anchors: Chunk, weight: Floats) -> "Archive":
        """Move the sums from the old basis to the new. `weight` (domains, anchors) says where the rows lay.

        The sums constrain only a function's projection on the old basis, and after the move they still do.
        """
        before, after = design(old, anchors), design(new, anchors)
        squares = gram(before, weight)
        ridge = 1e-10 * squares[:, :1, :1] * np.eye(old.basis.size)
        project = np.linalg.solve(squares + ridge, before.T * weight[:, None] @ after)[None, :, None]
        return replace(self, gram=project.mT @ self.gram @ project, moment=times(project.mT, self.moment))
