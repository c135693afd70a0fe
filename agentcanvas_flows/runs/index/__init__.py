"""The SQL index, a view of the run folders. SQLAlchemy is imported only once it is used."""

from .listing import RunList, RunListing, RunOutline, run_folders, stored_outline, stored_summary
from .sync import list_runs, record_run, reindex

__all__ = [
    "RunList",
    "RunListing",
    "RunOutline",
    "list_runs",
    "record_run",
    "reindex",
    "run_folders",
    "stored_outline",
    "stored_summary",
]
