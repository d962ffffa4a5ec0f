"""Everything that Segue holds, on its way out: one user's data, the backup, and tables."""

from segue.export.user import user_data

__all__ = ["user_data"]
