defaults: [{data: wave_2d}, {size: cpu}, _self_]
description: A learned operator under a backbone that predicts a frame per pass, in 2D or 3D.

operator: {enabled: true} # its other settings are those of operator.yaml
tokenizer:
  kind: continuous
  code_size: 64
  train: {rate: 0.001, adam_ratio: 0.1} # it starts from principal components, and only refines them
model: {objective: next_frame}

by_size:
  cpu:
    operator: {sharded_points: 30000000, backbone_share: 0.01}
    tokenizer:
      cells: 4
      code_size: 96
      train: {batch: 32}
    model: {width: 128, heads: 2}
    train: {steps: 4000, packs: [[2, 2], [2, 2], [2, 2], [4]]}
    evaluation: {trajectories: 80, ensemble_trajectories: 24}
  base:
    tokenizer:
      cells: 8
      width: 64
      train: {batch: 128}
    shards: {views: 4}
    train: {steps: 20000, batch: 8}
