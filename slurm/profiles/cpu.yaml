# CPU nodes, one rank each.
cpus_per_task: 1
time: "04:00:00"
