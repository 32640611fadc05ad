"""Spark's side of the word count: spark_word_count.py HDFS_URL (put FOLDER | count | take)

It uses the fastest way that was found: `wholeTextFiles` packs the files into tasks, and a DataFrame counts, so that no
row passes through Python. The DataFrame's own text reader takes 40% longer.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

url, action = sys.argv[1:3]
settings = {
    "spark.ui.enabled": "false",
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": "8",
}
if action == "put":
    # Loading is not timed, and three copies take five times as long. A reader uses only one.
    settings["spark.hadoop.dfs.replication"] = "1"
    # By default, a close that comes before the DataNode's report sleeps for 400 ms.
    settings["spark.hadoop.dfs.client.block.write.locateFollowingBlock.initial.delay.ms"] = "10"
    settings["spark.hadoop.dfs.client.block.write.locateFollowingBlock.retries"] = "12"
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()

if action == "put":
    hadoop_path = spark._jvm.org.apache.hadoop.fs.Path
    hdfs = hadoop_path(url).getFileSystem(spark._jsc.hadoopConfiguration())

    def put(file):
        stream = hdfs.create(hadoop_path(f"/in/{file.name}"))
        stream.write(file.read_bytes())
        stream.close()

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(put, Path(sys.argv[3]).iterdir()))
elif action == "count":
    # Python's own wholeTextFiles would take each file through Python.
    encoders = spark._jvm.org.apache.spark.sql.Encoders
    pairs = spark._jsc.sc().wholeTextFiles(f"{url}/in", 4 * spark.sparkContext.defaultParallelism)
    files = spark._jsparkSession.createDataset(pairs, encoders.tuple(encoders.STRING(), encoders.STRING())).toDF()
    spaced = "replace(replace(_2, '\t', ' '), '\n', ' ')"
    words = DataFrame(files, spark).selectExpr(f"explode(split({spaced}, ' ')) AS word")
    counts = words.where("word != ''").groupBy("word").count()
    counts.selectExpr("concat(count, ' ', word)").write.mode("overwrite").text(f"{url}/out")
else:
    sys.stdout.writelines(f"{row.value}\n" for row in spark.read.text(f"{url}/out").collect())
