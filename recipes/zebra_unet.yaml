defaults: [{data: advection}, {size: cpu}, _self_]
description: "Zebra+UNet: a backbone reads the example once, and a UNet makes the frames. 1D, 2D or 3D."

head: {kind: unet, width: 64, depth: 3}
finetune: {needs_backbone: true, lora_rank: 8, example_frames: 4}
train: {batch: 8, rate: 0.006, from_start: 0.5}

by_size:
  smoke:
    head: {width: 16, depth: 2}
  cpu:
    train: {steps: 2500}
    evaluation: {trajectories: 240, ensemble_trajectories: 96}
  base:
    head: {width: 128, depth: 4}
    train: {steps: 12000, batch: 32}
  paper:
    head: {width: 128, depth: 4}
    finetune: {example_frames: null}
    train: {batch: 32, optimizer: muon, rate: 0.004, warmup: 0.02}
  large:
    head: {width: 256, depth: 4}
    train: {batch: 64}
