defaults: [{data: heat}, {size: cpu}, _self_]
description: "Continuous Zebra: continuous tokens, predicted one by one as a mixture of Gaussians."

tokenizer:
  kind: continuous
  code_size: 16
  train: {rate: 0.001, adam_ratio: 0.1} # it starts from principal components, and only refines them
model: {objective: mixture}

by_size:
  cpu:
    train: {steps: 4000}
    evaluation: {trajectories: 240, ensemble_trajectories: 96, samples: 8, generated: 120}
  base:
    tokenizer: {width: 32, depth: 2}
    train: {steps: 20000}
    evaluation: {generated: 1200}
