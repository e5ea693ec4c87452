# Elasticity, of Geo-FNO. CORAL's settings are those of table A.1 of the thesis.
data: {train_rows: [0, 1000], test_rows: [1800, 2000]}
by_recipe:
  coral_geometry:
    tokenizer:
      width: 256
      depth: 4
      field: {input_frequency: 10, frequency: 15, learn_inner_rate: true}
      train: {steps: 78125, batch: 64, rate: 1.0e-4}
    head: {width: 64}
    train: {steps: 156250, batch: 64}
  ipot_steady: {}
