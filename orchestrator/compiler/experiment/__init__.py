"""Check the experiment against its data, and settle the rows and epochs of each phase."""
