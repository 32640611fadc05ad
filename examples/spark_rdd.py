"""Word count with an RDD: spark-submit --properties-file spark.conf spark_rdd.py BUCKET/INPUT BUCKET/OUTPUT

`crushstore spark` prints spark.conf.
"""

import sys
from operator import add

from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
source, output = (f"{spark.conf.get('spark.crushstore.url')}/{path}" for path in sys.argv[1:])

words = spark.sparkContext.textFile(source).flatMap(str.split)
words.map(lambda word: (word, 1)).reduceByKey(add).map(lambda pair: f"{pair[0]}\t{pair[1]}").saveAsTextFile(output)
