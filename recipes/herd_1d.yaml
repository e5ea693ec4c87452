defaults: [{data: heat}, {size: cpu}, _self_]
description: A learned operator under a backbone that predicts a frame per pass, in 1D. The most accurate, and the fastest.

operator: {enabled: true} # its other settings are those of operator.yaml
tokenizer:
  kind: continuous
  code_size: 64
  train: {rate: 0.001, adam_ratio: 0.1} # it starts from principal components, and only refines them
model: {objective: next_frame}

by_size:
  cpu:
    operator: {sharded_points: 130000000, backbone_share: 0.02}
    train: {steps: 8000}
    evaluation: {trajectories: 480, ensemble_trajectories: 120}
  base:
    tokenizer: {width: 32, depth: 2}
    train: {steps: 16000}
    evaluation: {ensemble_trajectories: 1200, samples: 32}
