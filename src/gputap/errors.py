class GputapError(Exception):
    """Something that a person can act on. The message names the cause and the fix."""


class UsageError(GputapError, ValueError):
    """An argument that can never work."""
