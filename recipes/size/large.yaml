# @package _global_
# About a billion parameters, for many GPUs.
model: {width: 2048, depth: 18, heads: 16, mlp_ratio: 3}
train: {steps: 50000, batch: 64, rate: 0.004, checkpoint_every: 2000, activation_checkpointing: true}
tokenizer:
  cells: 16
  width: 256
  depth: 4
  train: {steps: 20000, batch: 256, checkpoint_every: 5000, log_every: 100}
shards: {views: 16}
