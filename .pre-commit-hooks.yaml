- id: irtool-golden
  name: irtool golden
  description: Compare the output of .tir files with their .golden files.
  entry: irtool golden
  language: python
  files: \.(tir|golden)$
  require_serial: true
