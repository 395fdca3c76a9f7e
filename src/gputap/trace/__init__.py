"""The Trace table, and what reads, checks and writes it."""
