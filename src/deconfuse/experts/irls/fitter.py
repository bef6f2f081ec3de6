"""The sample on which the search works, and the steps that all of its moves share."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import Settings
from deconfuse.experts.irls import em, terms
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.finish import Data, finish
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Inputs
from deconfuse.experts.penalised.experts import design, factors
from deconfuse.experts.penalised.scale import Scale
from deconfuse.experts.penalised.surface import Surface, inverse_root

# EM in the search stops at this change of log-likelihood per row: it only has to rank candidates.
# On few rows it stops at this change in all, which is small beside a clear win.
ROUGH, ROUGH_IN_ALL = 3e-4, 0.25
# EM crawls where the domains of groups are in doubt. Long groups leave no doubt, so a small gain is the end.
ROUGH_IF_LONG = 3e-3
# The log evidence by which a change must win: odds of about 20 to 1, and more than EM's unfinished part.
CLEAR = 3.0
# A round of new terms that brings no more than this, beyond EM's unfinished part, is the last.
SLIGHT = 0.5
# A group of this many rows shows its function by itself, so fewer starts and no re-threading will do.
LONG = 12
# While domains are still being sought, means get this many columns beyond their straight lines. Long groups
# tell their function from a rougher sketch of it, and get half.
SEARCH_COLUMNS = 160
# After this many multiplications, about ten seconds' worth, moves that only refine a fit are left out.
WORK = 4e11
# An input matters to a fit when it carries this share of what the strongest one does.
MATTERS = 0.04
# Lines can bend where the inputs explain this share of the square of one of them.
BENT = 0.7

_log = logging.getLogger("deconfuse.search")


@dataclass
class Record:
    """What the search has met so far."""

    best: Run | None = None
    cut_short: bool = False  # whether `max_iter` stopped a stage
    ends: list[tuple[int, float]] = field(default_factory=list)  # each fresh start's domains and evidence
    work: float = 0  # multiplications, roughly
    rival: float = -np.inf  # the evidence that free experts must near, to be worth more effort


@dataclass(frozen=True)
class Fitter:
    data: Chunk
    settings: Settings
    rng: np.random.Generator
    revised: tuple[str, ...]  # the surfaces whose terms may change
    scales: list[Scale]  # that the target may be modelled on
    fine_scales: list[Scale]  # the same, with the precision of the data themselves
    searching: bool = True  # whether the domains are still being sought
    sampled: bool = False  # whether `data` are only a part of the rows
    record: Record = field(default_factory=Record)

    @property
    def n_known(self) -> int:
        """Domains below this number are the user's, and are never removed or renumbered."""
        return self.data.n_known

    @property
    def margin(self) -> float:
        return CLEAR + self._rough * self.n_rows

    @property
    def n_rows(self) -> float:
        return float(self.data.copies.sum())

    @property
    def _rough(self) -> float:
        return ROUGH_IF_LONG if self.searching and self.long_groups else ROUGH

    @property
    def _columns(self) -> int:
        if not self.searching:
            return terms.COLUMNS["mean"]
        return SEARCH_COLUMNS // 2 if self.long_groups else SEARCH_COLUMNS

    @property
    def long_groups(self) -> bool:
        return len(self.data) >= LONG * len(self.data.weight)

    def least_squares(self, mixture: Mixture) -> bool:
        """Whether each expert is simply a weighted least-squares line of one target."""
        settings, plain = self.settings, mixture.gate.constant and mixture.experts.between is None
        lines = settings.expert == "linear" and settings.family == "gaussian" and not settings.shared
        own = not mixture.experts.censors and not mixture.experts.one_noise
        return plain and lines and own and not self.n_known and len(self.data.y) == 1

    def has_classes(self, run: Run) -> bool:
        """Whether the fit is the textbook's growth mixture: lines and random effects, all as asked for."""
        settings = self.settings
        named = settings.family not in ("auto", "counts") and settings.random_effects != "auto"
        return settings.expert == "linear" and named and run.mixture.experts.between is not None

    def straight(self, run: Run) -> bool:
        """Whether the experts are lines that cannot bend, as they can on x and its square, or a category."""
        if self.settings.expert != "linear":
            return False
        columns = design(run.mixture.experts.mean, self.data).astype(float)
        squares = columns[:, 1:] ** 2
        squares -= squares.mean(axis=0)
        told = inverse_root(columns.T @ columns + 1e-3 * np.eye(columns.shape[1])) @ (columns.T @ squares)
        return bool((np.vecdot(told.T, told.T) < BENT * np.vecdot(squares.T, squares.T)).all())

    @property
    def spent(self) -> bool:
        return self.record.work > WORK

    def enriched(self) -> "Fitter":
        """With the spread and the gate free to depend on x, which in exploring would hide a domain."""
        spread = self.settings.family == "auto" and self.settings.noise != "shared"
        free = {"mean": self.settings.expert == "smooth", "log_variance": spread}
        free["gate"] = self.settings.gate == "auto"
        return replace(self, revised=tuple(name for name in free if free[name]))

    def scale_like(self, mixture: Mixture) -> Scale:
        return next(scale for scale in self.scales if scale.kind == mixture.experts.scale.kind)

    def fine_scale(self, mixture: Mixture) -> Scale:
        return next(scale for scale in self.fine_scales if scale.kind == mixture.experts.scale.kind)

    def run(self, mixture: Mixture, steps: int, goal: float = -np.inf) -> Run:
        """EM, which gives up where the log evidence `goal` is out of reach."""
        tolerance = max(self._rough, ROUGH_IN_ALL / self.n_rows)
        run = em.run(self.data, mixture, min(steps, self.settings.max_iter), tolerance, goal=goal)
        (starts, domains), size = run.rows.shape, mixture.experts.mean.basis.size
        self.record.work += (
            run.n_iter * starts * (len(self.data) * (size**2 + 300 * domains) + 10 * domains * size**3)
        )
        self.record.cut_short |= run.n_iter < steps and not run.converged
        return run

    def maximise(self, mixture: Mixture) -> Run:
        """As the last fit of lines does, but with the one covariance of effects that the moves expect."""
        settings = replace(self.settings, covariance="shared")
        return finish(Data(replace(self.data, dtype=np.float64), None), mixture, settings)

    def note(self, run: Run, move: str) -> Run:
        """Keep the best fit, in case the user interrupts, and log the move."""
        if self.record.best is None or run.score > self.record.best.score:
            self.record.best = run
        if _log.isEnabledFor(logging.DEBUG):
            experts, rows = run.mixture.experts, run.rows[0].round()
            noise = np.exp(experts.level[0, :, 0, 0] / 2).round(3)
            columns = [surface.basis.size for surface in run.mixture.surfaces().values()]
            text = "%s at %.1e: evidence %.0f, %s scale, columns %s, rows %s, noise %s"
            _log.debug(text, move, self.record.work, run.score, experts.scale.kind, columns, rows, noise)
        return run

    def ended(self, run: Run, lag: Floats | float = 0) -> Run:
        """Count a fresh start that went as far as it could, or several that ended so far behind it."""
        self.record.ends += [(run.mixture.n_domains, score) for score in (run.evidence - lag).tolist()]
        return run

    def agreement(self, count: int) -> tuple[int, int]:
        """How many fresh starts came level with the best one that has this many domains, and of how many."""
        ends, margin = self.record.ends, self.margin
        best = max((score for domains, score in ends if domains == count), default=np.inf)
        return sum(k == count and score > best - margin for k, score in ends), len(ends)

    def race(self, mixture: Mixture, steps: int, goal: float = -np.inf) -> Run:
        """Run all starts a little, the better third further, and return the best."""
        run = self.run(mixture, max(steps // 3, 2), goal)
        if not run.converged:
            run = self.run(run.best(-(-len(run.evidence) // 3)).mixture, steps, goal)
        return run.best()

    def settle(self, start: Mixture | Run, rounds: int = 4, steps: int = 4, goal: float = -np.inf) -> Run:
        """Alternate EM with the choice of terms, while that gains and may reach the log evidence `goal`.

        A run must be of these data.
        """
        run = start if isinstance(start, Run) else self.run(start, steps)
        for _ in range(rounds):
            revised = terms.revise(self.data, run.mixture, self.revised, self._columns)
            if revised is run.mixture and run.converged:
                break
            before, run = run.score, self.run(revised, steps)
            gain = abs(run.score - before)
            if gain < SLIGHT + self._rough * self.n_rows or run.score + 2 * gain < goal:
                break
        return run

    def alive(self, run: Run) -> Run:
        """Without the domains that have lost their rows."""
        live = np.flatnonzero(
            (run.rows[0] > max(1, 1e-3 * len(self.data)))
            | (np.arange(run.mixture.n_domains) < max(self.n_known, 1))
        )
        return run if len(live) == run.mixture.n_domains else self.run(run.mixture.domains(live), 2)

    def restart(self, mixture: Mixture, proba: Floats, trust: Floats) -> Mixture:
        """One start for each assignment in `proba`, (starts, domains, groups)."""
        mixture = mixture.starts([0] * len(proba)) if len(mixture.gate.coef) == 1 else mixture
        return em.restart(self.data, mixture, proba, trust)

    def focus(self, run: Run, domains: list[int]) -> tuple["Fitter", Run]:
        """The groups of some domains alone, on which a move costs a fraction of a pass over all."""
        share = run.proba[0, domains].sum(axis=0)
        groups = np.flatnonzero(share > self.rng.random(len(share)) * share.max())
        data = self.data.take(groups)
        if data.known is not None:
            data = replace(data, known=np.select([data.known == k for k in domains], range(len(domains)), -1))
        proba = run.proba[:, domains][..., groups] / share[groups]
        inlier = run.inlier[..., self.data.to_rows(np.isin(np.arange(len(share)), groups))]
        part = replace(run, mixture=run.mixture.domains(domains), proba=proba, inlier=inlier)
        return replace(self, data=data), part


def better(*runs: Run) -> Run:
    return max(runs, key=lambda run: run.score)


def pooled(mixture: Mixture) -> Mixture:
    """Give every expert the freedom that any has: after a move, rows may need another expert's terms."""
    mean = mixture.experts.mean
    precision = np.ones_like(mean.precision) / (1 / mean.precision).mean(axis=1, keepdims=True)
    return mixture.with_experts(mean=replace(mean, precision=precision))


def grafted(mixture: Mixture, domains: list[int], part: Mixture) -> Mixture:
    """Replace some domains by those of `part`, which has the same terms. Its further domains go last."""
    count = mixture.n_domains
    places = domains + list(range(count, count + part.n_domains - len(domains)))
    grown = mixture.domains(list(range(count)) + [0] * (len(places) - len(domains)))
    share = np.logaddexp.reduce(mixture.gate.coef[0, domains, 0]) - np.logaddexp.reduce(
        part.gate.coef[0, :, 0]
    )
    part = replace(part, gate=part.gate.shifted(share))
    for whole, piece in zip(grown.surfaces().values(), part.surfaces().values(), strict=True):
        whole.coef[:, places], whole.precision[:, places] = piece.coef, piece.precision
    return grown


def strong_inputs(*surfaces: Surface) -> list[int]:
    """The inputs that matter to any of the surfaces, the strongest first."""
    strength: dict[int, float] = {}
    for surface in surfaces:
        sizes = surface.by_term(surface.coef**2).reshape(-1, len(surface.basis.terms)).sum(axis=0)
        for term, size in zip(surface.basis.terms[1:], sizes[1:] / (sizes[1:].sum() + 1e-30), strict=True):
            for source, _ in term:
                strength[source] = strength.get(source, 0) + size
    least = MATTERS * max(strength.values(), default=0)
    return sorted((source for source in strength if strength[source] > least), key=lambda s: -strength[s])


def positions(data: Chunk, inputs: Inputs, sources: list[int], by_group: bool = False) -> Floats:
    """(rows or groups, columns): standardised values of some inputs, in the order of their content."""
    columns = [column for source, own in inputs.columns.items() if source in sources for column in own]
    return factors(inputs, data, by_group).standard[columns].T


def one_hot(labels: Ints, count: int) -> Floats:
    return (labels[..., None, :] == np.arange(count)[:, None]).astype(np.float32)
