# Questions that need several views of a simulated scene, with exact truth and no download.
defaults:
  - generated
  - _self_

name: generated_views
views: 5
