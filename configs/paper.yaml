# The paper's decoding: one verb and one regressed time for each box.
fusion: {decoding: paper}
