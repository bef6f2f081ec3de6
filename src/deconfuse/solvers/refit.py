"""Fitting from a mixture that is already there, which keeps its numbering."""

from dataclasses import replace

from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.irls.finish import Data, finish, with_errors
from deconfuse.experts.irls.start import gate_basis, with_gate
from deconfuse.experts.mixture import Mixture, Solution
from deconfuse.experts.penalised.surface import Surface


def refit(rows: Rows, mixture: Mixture, settings: Settings) -> Solution:
    """The same terms and noise model, fitted to other rows."""
    return _continue(Data.of(rows, settings), mixture, settings, ())


def fit_gate(rows: Rows, sources: Ints, mixture: Mixture, settings: Settings) -> Solution:
    """A new gate on the columns `settings.gate`, with the experts frozen. Any new columns of x come last."""
    data = Data.of(rows, settings)
    gate = Surface.zeros(gate_basis(data.pool, sources, curved=False), (1, mixture.n_domains))
    # The gate alone is cheap to fit, and its coefficients are reported, so it gets the tolerance of lines.
    settings = replace(settings, tol=1e-8 if settings.tol is None else settings.tol)
    return _continue(data, with_gate(replace(mixture, gate=gate), settings.gate), settings, ("experts",))


def _continue(data: Data, mixture: Mixture, settings: Settings, frozen: tuple[str, ...]) -> Solution:
    with one_blas_thread():
        run = finish(data, mixture, settings, frozen)
        return Solution(with_errors(data, run, settings), run.converged, run.n_iter)
