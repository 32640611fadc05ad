"""`crush://` for fsspec, and so for pandas, pyarrow and Dask."""

from crushstore.filesystem.core import CrushFileSystem

__all__ = ["CrushFileSystem"]
