"""Users' data files to one binary file of float32 rows. Sources that read their own data run this too."""
