"""Array maths: takes arrays, returns arrays, and does no I/O."""
