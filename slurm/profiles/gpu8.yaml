# Whole nodes of 8 GPUs, one rank each. Copy this file to add your partition and account.
gpus_per_node: 8
cpus_per_task: 8
memory: "0"
time: "20:00:00"
warning_seconds: 300
