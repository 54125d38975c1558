# The imported STAformer alone. It needs no training and no database.
weights: {staformer: released}
fusion: {affordances: false, hotspots: false}
