defaults: [{data: heat}, {size: cpu}, _self_]
description: Continuous tokens and a whole frame per pass, in 1D. The most accurate, and the fastest.

tokenizer:
  kind: continuous
  code_size: 64
  train: {rate: 0.001, adam_ratio: 0.1} # it starts from principal components, and only refines them
model: {objective: next_frame}

by_size:
  cpu:
    train: {steps: 8000}
    evaluation: {ensemble_trajectories: 480}
  base:
    tokenizer: {width: 32, depth: 2}
    train: {steps: 16000}
    evaluation: {ensemble_trajectories: 1200, samples: 32}
