# The imported STAformer with an affordance database. The authors released no hotspot model.
fusion: {affordances: true, hotspots: false}
