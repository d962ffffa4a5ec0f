"""Reads files of events. `options` is light; `reader` loads Polars."""
