defaults: [{data: navier_stokes}, {size: cpu}, _self_]
description: "IPOT for dynamics: its inducing points step through time."

head: {kind: ipot, width: 64, depth: 2, latents: 64}
finetune: {lora_rank: 8, example_frames: 4}
train: {batch: 8, rate: 0.01, points: 256, from_start: 0.2}

by_size:
  smoke:
    head: {width: 16, depth: 1, latents: 4}
    train: {batch: 4, points: 64}
  cpu:
    tokenizer: {attention: {bands: [3]}}
    head: {latents: 32}
    train: {steps: 3000, batch: 4}
    evaluation: {trajectories: 120, ensemble_trajectories: 8, samples: 8, sweep: false}
  base:
    head: {width: 128, depth: 4, latents: 128}
    train: {steps: 15000, batch: 16, points: 1024}
  paper:
    head: {latents: 512}
    tokenizer: {attention: {local: false}}
    train: {steps: 80000, batch: 20, rate: 0.001, points: null}
