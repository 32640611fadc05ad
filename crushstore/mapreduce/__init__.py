"""MapReduce on Dask, with Hadoop streaming's contract. See `run`."""

from crushstore.mapreduce.driver import run
from crushstore.mapreduce.functions import count, input_file
from crushstore.mapreduce.job import JobError, Result

__all__ = ["JobError", "Result", "count", "input_file", "run"]
