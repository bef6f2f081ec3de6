"""Running R's flexmix and mixtools on a table, timed inside R so that its start and reading do not count."""

import subprocess
import tempfile
from pathlib import Path

SCRIPT = """
suppressMessages({{library(flexmix); library(splines)}})
d <- read.csv("{path}")
for (seed in 1:{repeats}) {{
  set.seed(seed)
  invisible(capture.output(time <- system.time(m <- {call})))
  if (is(m, "stepFlexmix")) m <- getModel(m, "BIC")
  cat(time[["elapsed"]], if (isS4(m)) c(m@k, m@logLik) else c(length(m$lambda), m$loglik), "\\n")
}}
"""


def run(table, call, repeats=1):
    """For each repeat of an R call on the data frame `d`: seconds, components and log-likelihood."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        script = SCRIPT.format(path=path.as_posix(), call=call, repeats=repeats)
        printed = subprocess.run(["Rscript", "-"], input=script, text=True, capture_output=True, check=True)
    return [tuple(map(float, line.split())) for line in printed.stdout.splitlines()]
