#!/bin/bash
# sbatch pipelines/slurm.sh mfcn --data /data/CASIA2 --out /data/runs/paper --set batch_size=64
#
# One task for each GPU; one for each node works too. The data and the run's folder must be
# shared by all nodes. Two minutes before the time limit, SIGTERM saves a checkpoint; submit again to resume.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
exec srun mfcn train "$@" --distributed
