# Scene search on a CPU: two frames a second, SAM 2 at 384 pixels, and a small field.
encoder: {frames: 1}
scene:
  fps: 2
  size: 360
  masks: {size: 384, grid: 16, least_area: 0.002, most: 16, check_every: 2, stretch: 10}
  field: {size: 90, resolution: 192, knots: 2, bins: 32, samples: 12, rays: 1024, steps: 1000}
  features: {resolution: 64, rays: 1024, steps: 1000}
  index: {size: 54, regions: 32}
