"""The comparison with a real HDFS, and so with the NameNode design."""
