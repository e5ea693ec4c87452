defaults: [{data: files}, {size: cpu}, _self_]
description: Go on training a pretrained model on other data, fully or with LoRA.

finetune: {needs_backbone: true}
train: {rate: 0.006}

by_size:
  cpu:
    train: {steps: 1000}
    evaluation: {trajectories: 480, ensemble_trajectories: 96}
  base:
    train: {steps: 3000}
