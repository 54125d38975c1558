# The imported STAformer alone. It needs no training and no database.
fusion: {affordances: false, hotspots: false}
