"""A Delta table with two versions, through S3: eval "$(crushstore env)"; python delta_table.py BUCKET/TABLE

Each commit is a conditional PUT, so writers need no lock service.
"""

import sys

import pyarrow
from deltalake import DeltaTable, QueryBuilder, write_deltalake

url = f"s3://{sys.argv[1]}"
options = {"allow_http": "true", "conditional_put": "etag"}

write_deltalake(url, pyarrow.table({"city": ["Oslo", "Lima"], "amount": [3, 4]}), storage_options=options)
write_deltalake(url, pyarrow.table({"city": ["Oslo"], "amount": [5]}), mode="append", storage_options=options)

for version in (0, 1):
    query = QueryBuilder().register("sales", DeltaTable(url, version=version, storage_options=options))
    [row] = pyarrow.table(query.execute("SELECT count(*) AS n, sum(amount) AS total FROM sales").read_all()).to_pylist()
    print(f"version {version}: {row['n']} rows, total {row['total']}")
