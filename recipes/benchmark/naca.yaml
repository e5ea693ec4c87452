# NACA-Euler, of Geo-FNO. CORAL's settings are those of table A.1 of the thesis.
data: {train_rows: [0, 1000], test_rows: [1000, 1200]}
by_recipe:
  coral_geometry:
    tokenizer:
      width: 256
      depth: 4
      field: {input_frequency: 5, frequency: 15, learn_inner_rate: true}
      train: {steps: 156250, batch: 32, rate: 1.0e-4}
    head: {width: 64}
    train: {steps: 156250, batch: 64}
  ipot_steady: {}
