"""Types and shapes of the values of standard nodes."""
