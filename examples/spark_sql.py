"""CSV to partitioned Parquet, then SQL: spark-submit --properties-file spark.conf spark_sql.py BUCKET/CSV BUCKET/TABLE

The CSV has the columns city and amount. `crushstore spark` prints spark.conf.
"""

import sys

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
source, table = (f"{spark.conf.get('spark.crushstore.url')}/{path}" for path in sys.argv[1:])

sales = spark.read.csv(source, header=True, schema="city STRING, amount LONG")
sales.write.mode("overwrite").partitionBy("city").parquet(table)

spark.read.parquet(table).createOrReplaceTempView("sales")
for city, total in spark.sql("SELECT city, sum(amount) FROM sales GROUP BY city ORDER BY city").collect():
    print(f"{city}\t{total}")
