from deconfuse.cli import main

main(prog_name="deconfuse")
