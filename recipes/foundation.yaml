defaults: [{data: files}, {size: cpu}, _self_]
description: One backbone for a mixture of 1D and 2D equations, on any grid, channels and units.

tokenizer: {kind: modal, code_size: 64, modal_cells: [8, 8, 4]}
model: {objective: next_frame}
mixture:
  datasets: [advection, heat, burgers, wave_b, combined, wave_2d, vorticity, gray_scott]
  held_out: [kuramoto_sivashinsky, navier_stokes]
evaluation: {sweep: false}

by_size:
  smoke:
    tokenizer: {code_size: 16, modal_cells: [4, 2, 2]}
    mixture: {datasets: [heat, wave_b, gray_scott], held_out: [kuramoto_sivashinsky]}
    train: {packs: [[2]]}
  cpu:
    tokenizer: {modal_cells: [8, 4, 2]}
    model: {width: 96, heads: 3}
    train: {steps: 16000, batch: 2}
    evaluation: {trajectories: 240, ensemble_trajectories: 32}
  base:
    train: {steps: 30000}
