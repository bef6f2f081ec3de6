import os

# Tests run in one process for each core, and the libraries' own threads would fight over the same cores.
os.environ["OMP_NUM_THREADS"] = "1"
