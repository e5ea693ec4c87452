defaults: [{data: heat}, {size: cpu}, _self_]
description: "Zebra in 1D: discrete tokens, predicted one by one by a stock Llama."

tokenizer:
  kind: discrete
  code_size: 8
  codes: 2
  codebook: 256
  train: {rate: 0.004}
model: {objective: next_token}
train: {adam_ratio: 0.5}

by_size:
  smoke:
    evaluation: {generated: 10}
  cpu:
    tokenizer:
      width: 64
      depth: 2
      train: {steps: 3000, batch: 128}
    model: {width: 96, heads: 3}
    train: {steps: 2500}
    evaluation: {trajectories: 240, ensemble_trajectories: 48, samples: 8, generated: 120}
  base:
    tokenizer:
      train: {steps: 8000}
    train: {steps: 12000}
    evaluation: {generated: 1200}
  paper:
    evaluation: {generated: 1200}
