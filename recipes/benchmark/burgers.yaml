# E1 of MP-PDE. Tables B.1 and B.2 of the thesis.
data: {window: 50}
evaluation: {steps: 49}
by_recipe:
  aroma_dynamics:
    tokenizer:
      depth: 2
      cells: 32
      code_size: 8
      kl_weight: 1.0e-4
      attention: {bands: [3, 4, 5], encode_geometry: false, highest_octave: 4}
      train: {steps: 40000000}
    head: {least_noise: 1.0e-2}
    train: {steps: 16000000}
