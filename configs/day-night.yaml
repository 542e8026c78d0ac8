# Also find loops with DINOv2-small, across changes of light that defeat ORB. Needs the `learned` extra.
# The network (88 MB) is downloaded once, unless `model` names a folder that holds its model.safetensors.
learned:
  enabled: true
