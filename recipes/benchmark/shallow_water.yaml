# The shallow water of DINo. Tables A.2, B.1 and B.2 of the thesis.
data: {horizon: 20}
by_recipe:
  ipot_dynamics: {}
  coral_dynamics:
    tokenizer: {code_size: 256, width: 256, depth: 6, train: {steps: 800000, batch: 16}}
    train: {steps: 40000, batch: 16}
  aroma_dynamics:
    tokenizer:
      depth: 2
      cells: 32
      code_size: 16
      kl_weight: 1.0e-5
      attention: {bands: [2, 3], encode_geometry: true, highest_octave: 5}
      train: {steps: 100000}
    head: {least_noise: 1.0e-3}
    train: {steps: 40000}
