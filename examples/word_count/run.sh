#!/bin/sh
# Counts words: run.sh INPUT OUTPUT [OPTION]...
set -eu
here=$(dirname "$0") input=$1 output=$2
shift 2
exec crushstore mapreduce --input "$input" --output "$output" \
    --file "$here/mapper.py" --file "$here/reducer.py" \
    --mapper mapper.py --combiner reducer.py --reducer reducer.py "$@"
