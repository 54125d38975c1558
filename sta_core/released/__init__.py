"""Convert the files that the papers' authors released."""
