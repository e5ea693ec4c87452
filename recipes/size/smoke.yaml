# @package _global_
# Seconds: for checking that a set-up works. It learns next to nothing.
data: {environments: 12, trajectories: 4, held_out_environments: 3, held_out_trajectories: 3}
tokenizer:
  cells: 4
  width: 16
  depth: 1
  train: {steps: 20, batch: 16, compile: false, log_every: 5, validations: 2}
shards: {views: 2}
model: {width: 32, depth: 2, heads: 2}
train: {steps: 20, batch: 4, packs: [[3], [2, 1]], compile: false, log_every: 5, validations: 2}
evaluation: {trajectories: 9, ensemble_trajectories: 4, samples: 4, sweep: false}
