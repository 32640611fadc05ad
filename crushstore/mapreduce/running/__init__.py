"""One task of a job, as it runs on a worker."""
