"""One module for each family of S3 calls. `table` lists them."""
