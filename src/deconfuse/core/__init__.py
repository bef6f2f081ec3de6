"""Rows, chunks, sampling, numbering, notices and errors: what every other part builds on."""
