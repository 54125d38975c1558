# Over `demo`: more videos and longer training. The validation videos are the same.
world: {train_videos: 72}
train:
  staformer: {epochs: 12}
  hotspots: {epochs: 8}
# The default. A narrow hotspot only overrules a model that is this good.
fusion: {hotspot_width: 0.15}
