"""The demo: listeners who are generated or replayed from a file, and a live view of one of them."""
