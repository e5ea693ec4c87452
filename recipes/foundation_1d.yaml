defaults: [{data: files}, {size: cpu}, _self_]
description: One backbone for a mixture of 1D equations, on any grid and in any units.

tokenizer: {kind: modal, code_size: 32, modal_cells: [8, 4, 2]}
model: {objective: next_frame}
mixture:
  datasets:
    - {data: advection, weight: 0.7}
    - {data: heat, weight: 1.8}
    - {data: burgers, weight: 1.4}
    - {data: wave_b, weight: 0.6}
    - {data: combined, weight: 1.2}
    - {data: assorted, weight: 0.3}
    - {data: assorted_nonlinear, weight: 0.4}
  held_out: [kuramoto_sivashinsky]
evaluation: {sweep: false}

by_size:
  smoke:
    tokenizer: {code_size: 16, modal_cells: [4, 2, 2]}
    mixture: {datasets: [advection, assorted_nonlinear], held_out: []}
  cpu:
    model: {width: 96, depth: 5, heads: 3}
    train: {steps: 30000, rate: 0.006}
    evaluation: {ensemble_trajectories: 64}
  base:
    tokenizer: {code_size: 16, modal_cells: [16, 8, 4]}
    train: {steps: 40000}
