defaults: [foundation_1d, _self_]
description: The second stage of the shipped model, from a backbone of foundation_1d.

finetune: {needs_backbone: true}
mixture:
  datasets:
    - {data: advection, weight: 0.4}
    - {data: heat, weight: 4}
    - {data: burgers, weight: 1}
    - {data: wave_b, weight: 0.3}
    - {data: combined, weight: 0.7}
    - {data: assorted, weight: 0.3}
    - {data: assorted_nonlinear, weight: 0.7}

by_size:
  cpu:
    train: {steps: 6500, rate: 0.0015}
