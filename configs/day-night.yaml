# Also search with the tokens of DINOv2-small, for large changes of viewpoint as well as light.
# Needs the `learned` extra.
# The network (88 MB) is downloaded once, unless `model` names a folder that holds its model.safetensors.
learned:
  enabled: true
