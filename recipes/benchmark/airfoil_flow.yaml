# The airfoil of MeshGraphNets. Tables A.1, B.1 and B.2 of the thesis.
by_recipe:
  coral_geometry:
    tokenizer:
      width: 256
      depth: 5
      field: {input_frequency: 30, frequency: 50, learn_inner_rate: true}
      train: {steps: 93750, batch: 16, rate: 5.0e-6}
    head: {width: 64}
    train: {steps: 6250, batch: 16}
    data: {ends_only: true}
  aroma_dynamics:
    tokenizer:
      depth: 3
      cells: 64
      code_size: 16
      kl_weight: 1.0e-5
      attention: {bands: [3, 4, 5], encode_geometry: true, highest_octave: 5}
      train: {steps: 3125000}
    head: {least_noise: 1.0e-3}
    train: {steps: 1250000}
    data: {stride: 10, horizon: 40}
