# The cylinder of MeshGraphNets. Tables A.1, B.1 and B.2 of the thesis.
by_recipe:
  coral_geometry:
    tokenizer:
      width: 256
      depth: 4
      field: {input_frequency: 30, frequency: 30, learn_inner_rate: false}
      train: {steps: 62500, batch: 32, rate: 5.0e-6}
    head: {width: 64}
    train: {steps: 3125, batch: 32}
    data: {ends_only: true}
  aroma_dynamics:
    tokenizer:
      depth: 2
      cells: 64
      code_size: 16
      kl_weight: 1.0e-5
      attention: {bands: [3, 4, 5], encode_geometry: true, highest_octave: 4}
      train: {steps: 3125000}
    head: {least_noise: 1.0e-3}
    train: {steps: 1250000}
    data: {stride: 10, horizon: 40}
