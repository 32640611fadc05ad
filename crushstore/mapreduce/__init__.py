"""MapReduce on Dask, with Hadoop streaming's contract. See `run`."""

from crushstore.mapreduce.driver import run
from crushstore.mapreduce.job import JobError, Result
from crushstore.mapreduce.running.functions import count, input_file

__all__ = ["JobError", "Result", "count", "input_file", "run"]
