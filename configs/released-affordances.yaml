# The imported STAformer with an affordance database. The authors released no hotspot model.
weights: {staformer: released}
fusion: {affordances: true, hotspots: false}
