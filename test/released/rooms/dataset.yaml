version: 1
classes: [floor, wall, chair]
ignore_label: 200
focal_px: 52.0
colors:
  floor: [10, 20, 30]
  wall: [200, 0, 0]
  chair: [0, 0, 200]
