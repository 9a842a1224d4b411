---
root: true
extends: eslint:recommended
env:
  node: true
  es2020: true
parserOptions:
  sourceType: module
