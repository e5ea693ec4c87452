# Pipe, of Geo-FNO. CORAL's settings are those of table A.1 of the thesis.
data: {train_rows: [0, 1000], test_rows: [1000, 1200]}
by_recipe:
  coral_geometry:
    tokenizer:
      width: 128
      depth: 5
      field: {input_frequency: 5, frequency: 10, learn_inner_rate: true}
      train: {steps: 312500, batch: 16, rate: 5.0e-5}
    head: {width: 128}
    train: {steps: 156250, batch: 64}
  ipot_steady: {}
