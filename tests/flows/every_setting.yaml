# Over `demo`: each stage as small as it can be, since every setting runs them all again.
world: {train_videos: 1, val_videos: 2, visits: 2}
frames: {shard_seconds: 6}
staformer:
  still_size: 64
  image_tower: {width: 8, depth: 1, heads: 2, patch: 8, conv_stem: false}
  clip_frames: 2
  clip_shape: [16, 16]
  video_tower: {width: 8, depth: 1, heads: 2, patch: 8, conv_stem: false}
  pyramid_width: 8
  strides: [16]
  anchor_sizes: [12]
  train_proposals: 8
  test_proposals: 4
  sampled_proposals: 8
  roi_size: 1
  head_width: 8
  ttc_bins: 20
candidates: {proposals: 4, nouns: 2}
siamese: {size: 64, pairs: 12}
# Nearly every frame starts a zone, so that retrieval has several to choose from.
zones: {fps: 0.5, context_seconds: 2, join: 0.9, new: 0.9}
affordances: {neighbours: 2}
encoder: {size: 16, frames: 2}
detector: {size: 32}
forecaster: {frames: 2, width: 8, depth: 1, heads: 2, min_score: 0.1, objects: 4}
hotspots: {points: 4}
fusion: {min_score: 1e-6, max_predictions: 6}
tune: {trials: 2, samples: 4}
train:
  staformer: {epochs: 2, batch_size: 4}
  zones: {epochs: 2, batch_size: 8}
  encoder: {epochs: 2, batch_size: 4}
  hands: {epochs: 6, batch_size: 4, learning_rate: 2e-2}
  hotspots: {epochs: 2, batch_size: 4}
scene:
  fps: 1
  size: 18
  field: {size: 18, resolution: 16, channels: 2, knots: 1, bins: 8, samples: 4, rays: 32, steps: 4}
  features: {width: 4, resolution: 8, channels: 2, rays: 32, steps: 4}
  index: {size: 9, regions: 4}
  masks: {grid: 8, check_every: 2, stretch: 8}
