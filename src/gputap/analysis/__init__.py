"""Pure functions from a Trace to figures."""
