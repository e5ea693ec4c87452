defaults: [foundation_1d, _self_]
description: The shipped model, herd-1d. It weighs laws that are fitted to its examples, and trains on a wider mixture.

model: {laws: true}
mixture:
  datasets:
    - {data: advection, weight: 0.3}
    - {data: heat, weight: 1.1}
    - {data: burgers, weight: 0.8}
    - {data: wave_b, weight: 0.7}
    - {data: combined, weight: 1.2}
    - {data: assorted, weight: 0.6}
    - {data: assorted_nonlinear, weight: 0.9}
    - {data: varied, weight: 2.5}
    - {data: varied_walls, weight: 0.8}

by_size:
  smoke:
    mixture: {datasets: [advection, varied, varied_walls]}
  cpu:
    model: {width: 128, depth: 5, heads: 2}
    train: {steps: 33000, rate: 0.005}
