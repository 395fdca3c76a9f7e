"""Which processes exist, and what each does for its job. Everything here only reads."""
