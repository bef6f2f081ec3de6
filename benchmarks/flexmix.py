"""Running R's flexmix and mixtools on a table, timed inside R so that its start and reading do not count."""

import subprocess
import tempfile
from pathlib import Path

SCRIPT = """
library(splines)
for (seed in 1:{repeats}) {{
  set.seed(seed)
  invisible(capture.output(time <- system.time(m <- {call})))
  if (is(m, "stepFlexmix")) m <- getModel(m, "BIC")
  cat(time[["elapsed"]], if (isS4(m)) c(m@k, m@logLik) else c(length(m$lambda), m$loglik), "\\n")
}}
"""


def in_r(table, script, seed=1):
    """The lines that an R script prints, with flexmix loaded and the table as `d`."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        start = f"suppressMessages(library(flexmix)); set.seed({seed}); d <- read.csv('{path.as_posix()}')"
        done = subprocess.run(
            ["Rscript", "-"], input=start + script, text=True, capture_output=True, check=True
        )
    return done.stdout.splitlines()


def run(table, call, repeats=1):
    """For each repeat of an R call on the data frame `d`: seconds, components and log-likelihood."""
    lines = in_r(table, SCRIPT.format(call=call, repeats=repeats))
    return [tuple(map(float, line.split())) for line in lines]
