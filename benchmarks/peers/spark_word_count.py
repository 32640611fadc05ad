"""Spark's side of the word count: spark_word_count.py HDFS_URL (put FOLDER | count | take)

It uses Spark's fastest way: a DataFrame, so that no row passes through Python, with small files packed into tasks.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyspark.sql import SparkSession

url, action = sys.argv[1:3]
settings = {
    "spark.ui.enabled": "false",
    "spark.driver.memory": "4g",
    "spark.sql.files.openCostInBytes": "4096",
    "spark.sql.shuffle.partitions": "8",
}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()

if action == "put":
    hadoop_path = spark._jvm.org.apache.hadoop.fs.Path
    hdfs = hadoop_path(url).getFileSystem(spark._jsc.hadoopConfiguration())

    def put(file):
        hdfs.copyFromLocalFile(hadoop_path(file.as_uri()), hadoop_path(f"/in/{file.name}"))

    with ThreadPoolExecutor(32) as threads:
        list(threads.map(put, Path(sys.argv[3]).iterdir()))
elif action == "count":
    words = spark.read.text(f"{url}/in").selectExpr("explode(split(translate(value, '\t', ' '), ' ')) AS word")
    counts = words.where("word != ''").groupBy("word").count()
    counts.selectExpr("concat(count, ' ', word)").write.mode("overwrite").text(f"{url}/out")
else:
    sys.stdout.writelines(f"{row.value}\n" for row in spark.read.text(f"{url}/out").collect())
