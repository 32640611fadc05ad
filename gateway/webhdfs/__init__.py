"""WebHDFS, as far as Spark and the Hadoop client use it. A path is `/BUCKET/KEY`."""
