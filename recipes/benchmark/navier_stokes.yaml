# Navier-Stokes at a viscosity of 1e-3, with 40 frames. Tables A.2, B.1 and B.2 of the thesis.
data: {horizon: 20}
by_recipe:
  coral_dynamics: {}
  ipot_dynamics: {}
  aroma_dynamics:
    tokenizer:
      depth: 2
      cells: 32
      code_size: 16
      kl_weight: 1.0e-4
      attention: {bands: [2, 3], encode_geometry: true, highest_octave: 4}
      train: {steps: 400000}
    head: {least_noise: 1.0e-2}
    train: {steps: 160000}
