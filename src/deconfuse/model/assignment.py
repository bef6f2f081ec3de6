"""The domain of every row of a table, with or without its target."""

from dataclasses import dataclass, field, replace

import numpy as np

from deconfuse.core.notices import Notice, Notices
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.experts.chain.markov import Edge
from deconfuse.experts.mixture import OUTLYING, Mixture
from deconfuse.model.gaps import least_scores
from deconfuse.model.sequences import Track, sequences_of
from deconfuse.tables.observations import Mask, Observations, from_zero

# A row with a sentinel scores at least this, whatever its other values.
STRAY_SCORE = 2 * OUTLYING


@dataclass(frozen=True)
class Prediction:
    """One entry for each row, in the table's order."""

    domain: Ints
    probabilities: Floats  # (rows, K)
    expected: Floats  # (rows, outputs or classes): that domain's answer, or each class's probability
    notices: Notices
    answers: Floats | None = field(default=None, kw_only=True)  # (rows, K, ...) for the rows without a target

    @staticmethod
    def of(proba: Floats, answers: Floats, domain: Ints | None = None, notices: Notices = ()) -> "Prediction":
        """Pick the answer of `domain`, or else of the likeliest, from those of all domains."""
        domain = proba.argmax(axis=1) if domain is None else domain
        return Prediction(domain, proba, of_domain(answers, domain), notices, answers=answers)

    @property
    def averaged(self) -> Floats:
        """The domains' answers, weighted by their probabilities."""
        assert self.answers is not None
        return np.einsum("nk,nkc->nc", self.probabilities, self.answers)

    @property
    def domain_probability(self) -> Floats:
        return of_domain(self.probabilities, self.domain)


@dataclass(frozen=True)
class Assignment(Prediction):
    """A row without a target follows the rest of its group or else the gate, and its scores are NaN."""

    has_target: Mask
    log_likelihood: Floats
    outlier_score: Floats
    fits_no_domain: Mask
    group: Ints | None  # codes from 0; a row that stands alone has a code of its own
    end: Edge | None = None  # where the rows end, if they are one sequence


def of_domain(values: np.ndarray, domain: Ints) -> np.ndarray:
    """From (rows, K, ...), each row's entry for its domain."""
    return values[np.arange(len(values)), domain]


def assign(mixture: Mixture, x: Floats, seen: Observations, domain: Ints | None = None) -> Assignment:
    """Infer each row's domain. Rows without a target take theirs from `domain`, if it is given."""
    if mixture.chain is None:
        found = _assign(mixture, x, seen, domain)
    elif mixture.persistent and seen.order is not None:
        found = _assign_in_order(mixture, x, seen)
    else:
        unordered = Notice("The rows come without their order, so each stands alone.")
        notices = seen.notices + (unordered,) * mixture.persistent
        found = _assign(mixture, x, replace(seen, group=None, notices=notices), domain)
    if gaps := [gap for gap in seen.gaps if gap.bounded]:
        score = least_scores(mixture, x, seen.y, found.outlier_score, gaps)
        found = replace(found, outlier_score=score, fits_no_domain=score > OUTLYING)
    if seen.stray is not None and seen.stray.any():
        alone = mixture.posterior(Rows(x, seen.y).take(seen.stray))
        found.log_likelihood[seen.stray] = alone.log_likelihood
        found.outlier_score[seen.stray] = alone.outlier_score.clip(STRAY_SCORE)
        found.fits_no_domain[seen.stray] = True
    return found


def _assign_in_order(mixture: Mixture, x: Floats, seen: Observations) -> Assignment:
    """Groups are sequences, whose rows need not share a domain."""
    assert seen.order is not None
    track, used, n, k = Track(mixture, x, seen), seen.used, len(x), mixture.n_domains
    proba, expected = np.empty((n, k)), np.empty((n, seen.n_classes or seen.y.shape[1]))
    log_likelihood, score, unfitted = np.full(n, np.nan), np.full(n, np.nan), np.zeros(n, bool)
    if used.any():
        found, kept = track.posterior(), slice(None) if used.all() else used
        proba[kept], expected[kept] = found.proba, found.expected
        log_likelihood[kept], score[kept] = found.log_likelihood, found.outlier_score
        unfitted[kept] = found.fits_no_domain
    if not used.all():
        proba[~used] = track.interpolate(sequences_of(seen)[~used], seen.order[~used]).T
        if seen.known is not None:
            proba[seen.known >= 0] = np.eye(k)[seen.known[seen.known >= 0]]
        expected[~used] = of_domain(mixture.predict_all(x[~used]), proba[~used].argmax(axis=1))
    end = track.ends()[1] if used.any() and seen.group is None else None
    prediction = proba.argmax(axis=1), proba, expected, seen.notices
    return Assignment(*prediction, seen.has_target, log_likelihood, score, unfitted, None, end)


def _assign(mixture: Mixture, x: Floats, seen: Observations, domain: Ints | None) -> Assignment:
    """A row without a target, or with a sentinel, takes its group's probabilities or else the gate's."""
    n, k = len(x), mixture.n_domains
    group = np.arange(n) if seen.group is None else seen.group
    if seen.weight is not None:
        # A row of weight 0 must not sway its group. If its group has no other evidence, its target counts.
        alone = np.bincount(group, seen.used)[group] == 0
        seen = replace(seen, weight=np.where(alone, 1.0, seen.weight))
    used = seen.used
    if n and used.all() and seen.known is None:
        found = mixture.posterior(seen.rows(x))
        scores = found.log_likelihood, found.outlier_score, found.fits_no_domain
        prediction = found.domain, found.proba, found.expected, seen.notices
        return Assignment(*prediction, used, *scores, seen.group)
    mate = np.full(n, -1)
    mate[group[used]] = np.arange(used.sum())
    mate = mate[group]  # for each row, a used row of its group
    with_mates, without_mates = (mate >= 0) & ~used, mate < 0

    width = seen.n_classes or seen.y.shape[1]
    proba, expected, answers = np.empty((n, k)), np.empty((n, width)), np.zeros((n, k, width))
    log_likelihood, outlier_score, unfitted = np.full(n, np.nan), np.full(n, np.nan), np.zeros(n, dtype=bool)
    if used.any():
        found = mixture.posterior(seen.rows(x))
        proba[used], expected[used], unfitted[used] = found.proba, found.expected, found.fits_no_domain
        log_likelihood[used], outlier_score[used] = found.log_likelihood, found.outlier_score
    if with_mates.any():
        proba[with_mates] = found.proba[mate[with_mates]]
        answers[with_mates] = mixture.predict_all(x[with_mates], found.offset[mate[with_mates]])
    if without_mates.any():
        proba[without_mates] = mixture.gate_proba(x[without_mates], from_zero(group[without_mates]))
        answers[without_mates] = mixture.predict_all(x[without_mates])
    if seen.known is not None:
        proba[seen.known >= 0] = np.eye(k)[seen.known[seen.known >= 0]]

    likeliest = proba.argmax(axis=1)
    domain = likeliest if domain is None else np.where(used, likeliest, domain)
    expected[~used] = of_domain(answers[~used], domain[~used])
    return Assignment(
        domain=domain,
        probabilities=proba,
        expected=expected,
        notices=seen.notices,
        has_target=seen.has_target,
        log_likelihood=log_likelihood,
        outlier_score=outlier_score,
        fits_no_domain=unfitted,
        group=seen.group,
        answers=answers,
    )
