# `paper_11` and the six functions of the mock robot that the paper trains with.
defaults: [paper_11, _self_]

mock_robot:
  timeout: 600
