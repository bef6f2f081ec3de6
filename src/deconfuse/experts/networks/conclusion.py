"""The end of training: trained networks become a mixture like any other."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.numbering import numbering
from deconfuse.core.rows import Floats
from deconfuse.experts.membership import pinned
from deconfuse.experts.mixture import INTERRUPTED, Mixture, Solution, constant_gate
from deconfuse.experts.networks.assigners import DeconfusingNet, LeastLoss
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.trainer import Trainer

# A fit has converged if its last epoch left at most this share of the episodes with another network.
MOVED = 0.05
# Of the target's spread: the least noise, so that an exact fit has a finite likelihood.
LEAST_SPREAD = 1e-4
# A domain uses a label if it has this share of the label's rows. Fewer are slips of the assignment.
USES = 0.1
# The share of an idle domain: above 0, for its logarithm.
IDLE_SHARE = 1e-12


def conclude(trainer: Trainer, assigner: LeastLoss | DeconfusingNet) -> Solution:
    episodes, k = trainer.episodes, trainer.recipe.n_domains
    experts = NetworkExperts.of(trainer.trained())
    log_odds = replace(assigner, idle=trainer.retired).log_odds(experts, episodes)
    chosen = pinned(log_odds, episodes).argmax(axis=0)
    members = np.arange(k)[:, None] == chosen
    member = episodes.to_rows(members) * episodes.copies
    shares, answers = member.sum(axis=1) / member.sum(), experts.predict(episodes)[0]

    if trainer.recipe.n_classes is None:
        experts = replace(experts, spread=spread_on(experts, episodes, members))
    else:
        counts = np.array([np.bincount(episodes.y[0].astype(int), m, answers.shape[1]) for m in member])
        experts = replace(experts, uses=(counts > USES * counts.sum(axis=0))[None])

    assigner = replace(assigner, idle=np.flatnonzero(shares == 0).tolist())
    mixture = Mixture(experts, constant_gate(shares.clip(IDLE_SHARE)), assigner)
    moved = np.mean(chosen != trainer.choices[0].cpu().numpy())
    notices = (INTERRUPTED,) * trainer.interrupted
    converged = has_converged(trainer, float(moved)) and not notices
    order = numbering(shares, answers[:, 0].mean(axis=1), episodes.known)
    return Solution(mixture, converged, trainer.epochs_done, notices=notices).numbered(order)


def has_converged(trainer: Trainer, moved: float) -> bool:
    """`moved` is the share of the episodes that have changed domain since the last epoch."""
    return moved <= (MOVED if trainer.recipe.tol is None else trainer.recipe.tol)


def spread_on(experts: NetworkExperts, chunk: Chunk, members: np.ndarray) -> Floats:
    """(1, domains, outputs) the noise on each domain's rows. An idle domain takes that of y itself."""
    y, answers, unit = chunk.y, experts.predict(chunk)[0], experts.networks.coding.y_unit[:, 0]
    member = chunk.to_rows(members) * chunk.copies
    mass = member.sum(axis=1, keepdims=True)
    squares = (member[:, None] * (y - answers) ** 2).sum(axis=2)
    spread = np.where(mass > 0, np.sqrt(squares / np.where(mass > 0, mass, 1)), y.std(axis=1))
    return np.maximum(spread, LEAST_SPREAD * np.where(np.ptp(y, axis=1) > 0, y.std(axis=1), unit))[None]
