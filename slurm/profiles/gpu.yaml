# One GPU of a shared node.
gpus_per_node: 1
cpus_per_task: 8
memory: 64G
time: "02:00:00"
