#!/bin/bash
# pipelines/cloud_tpu.sh NAME ZONE mfcn --data /mnt/CASIA2 --out /mnt/runs/paper --set batch_size=128
#
# Starts the same command on every host of a TPU slice. Each needs the package with its tpu extra,
# and the data and the run's folder on a shared file system with locks, such as Filestore.
set -eu
name=$1 zone=$2
shift 2
exec gcloud compute tpus tpu-vm ssh "$name" --zone "$zone" --worker=all \
  --command "mfcn train $(printf '%q ' "$@") --distributed"
