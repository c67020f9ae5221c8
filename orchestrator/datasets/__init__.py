"""Users' data files to one binary matrix: float32 rows of features, with the class index last."""
