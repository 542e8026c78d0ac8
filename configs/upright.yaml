# For a camera that never rolls, as on a car or a wheeled robot. See docs/accuracy.md for what it gains and loses.
features:
  upright: true
