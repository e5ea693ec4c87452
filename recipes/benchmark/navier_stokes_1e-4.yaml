# The Navier-Stokes data of FNO. Tables B.1 and B.2 of the thesis.
data: {train_rows: [0, 1000], test_rows: [-200, 100000], first_frame: 9, window: 21}
evaluation: {steps: 20}
by_recipe:
  ipot_dynamics: {}
  aroma_dynamics:
    tokenizer:
      depth: 2
      cells: 256
      code_size: 16
      kl_weight: 1.0e-4
      attention: {bands: [3, 4, 5], encode_geometry: false, highest_octave: 4}
      train: {steps: 1640625}
    head: {least_noise: 1.0e-3}
    train: {steps: 656250}
