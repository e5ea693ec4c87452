defaults: [infinity, _self_]
description: "CORAL's geometry model on airfoils: two SIRENs in place of Infinity's six fields."

tokenizer:
  field: {basis: siren, frequency: 5, inner_rate: 0.01, groups: []}
  train: {rate: 0.001}
train: {rate: 0.002}
