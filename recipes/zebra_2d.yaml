defaults: [{data: wave_2d}, {size: cpu}, _self_]
description: "Zebra in 2D: discrete tokens, predicted one by one by a stock Llama."

tokenizer:
  kind: discrete
  code_size: 16
  codes: 1
  codebook: 2048
  train: {rate: 0.004}
model: {objective: next_token}
train: {adam_ratio: 0.5}

by_size:
  smoke:
    tokenizer: {codebook: 128}
  cpu:
    tokenizer:
      codebook: 512
      width: 48
      depth: 2
      train: {steps: 2000, batch: 32}
    model: {width: 96, heads: 3}
    train: {steps: 2000, batch: 2, packs: [[2]]}
    evaluation: {trajectories: 48, ensemble_trajectories: 8, samples: 4, sweep: false}
  base:
    tokenizer:
      train: {steps: 5000, batch: 64}
    shards: {views: 4}
    model: {width: 384, heads: 6}
    train: {steps: 4000, batch: 8, packs: [[3], [2, 1]]}
    evaluation: {trajectories: 240, ensemble_trajectories: 24, samples: 8, sweep: false}
  paper:
    tokenizer:
      train: {batch: 64}
    model: {width: 384}
    train: {steps: 15000, batch: 8, accumulation: 4, packs: [[3], [2, 1], [1, 2]]} # 30 epochs; 8,192 tokens hold three
    evaluation: {ensemble_trajectories: 24, samples: 8}
  large:
    tokenizer:
      train: {batch: 64}
    train: {packs: [[3], [2, 1]]}
    evaluation: {trajectories: 240, ensemble_trajectories: 24, samples: 8, sweep: false}
