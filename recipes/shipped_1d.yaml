defaults: [foundation_1d, _self_]
description: The shipped model, herd-1d. It weighs laws that are fitted to its examples, and trains on a wider mixture.

model: {laws: true}
mixture:
  datasets:
    - {data: advection, weight: 0.3}
    - {data: heat, weight: 1.2}
    - {data: burgers, weight: 1}
    - {data: wave_b, weight: 0.5}
    - {data: combined, weight: 1}
    - {data: assorted, weight: 0.6}
    - {data: assorted_nonlinear, weight: 0.9}
    - {data: varied, weight: 2.6}
    - {data: varied_walls, weight: 0.8}

by_size:
  smoke:
    mixture: {datasets: [advection, varied, varied_walls]}
