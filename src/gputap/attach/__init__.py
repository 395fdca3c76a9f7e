"""Getting the recorder into a process."""
