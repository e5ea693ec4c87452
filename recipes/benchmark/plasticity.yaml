# Plasticity, of Geo-FNO.
data: {train_rows: [0, 900], test_rows: [907, 987]}
by_recipe:
  ipot_steady: {}
