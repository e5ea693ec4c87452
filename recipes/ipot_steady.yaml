defaults: [{data: plate}, {size: cpu}, _self_]
description: "IPOT for steady problems: attention from any points to a few inducing points, and out to any others."

head: {kind: ipot, width: 64, depth: 3, latents: 64}
finetune: {lora_rank: 8, example_frames: 4}
train: {batch: 8, rate: 0.01, points: 512, from_start: 0.2}

by_size:
  smoke:
    head: {width: 16, depth: 1, latents: 4}
    train: {batch: 4, points: 64}
  cpu:
    tokenizer: {attention: {bands: [3]}}
    train: {steps: 2500}
    evaluation: {sweep: false}
  base:
    head: {width: 128, depth: 6, latents: 128}
    train: {steps: 20000, batch: 32, points: 2048}
  paper:
    head: {latents: 256}
    tokenizer: {attention: {local: false}}
    train: {steps: 80000, batch: 20, rate: 0.001, points: null}
