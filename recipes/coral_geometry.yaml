defaults: [{data: plate}, {size: cpu}, points/coral, _self_]
description: "CORAL for steady problems: from the codes of a shape or a start to those of the solution."

head: {kind: mlp, width: 128, depth: 3}
finetune: {lora_rank: 8}
train: {batch: 16, rate: 0.003, points: 256}

by_size:
  smoke:
    head: {width: 16}
  cpu:
    tokenizer: {code_size: 16, train: {steps: 600}}
    train: {steps: 4000}
    evaluation: {sweep: false}
  base:
    head: {width: 256}
    train: {steps: 20000, batch: 64, points: 1024}
  paper:
    head: {width: 64, refine: false}
    train: {steps: 160000, batch: 64, rate: 0.001, points: 1}
