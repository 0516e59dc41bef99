site_name: formulamodels
site_description: Fit curves, differential equations and linear models from an R-style formula

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/gauss-newton.md
      - guides/polynomial-surfaces.md
      - guides/ridge-lasso-bridge.md
      - guides/transformations.md
      - guides/weights.md
      - guides/dose-response.md
      - guides/peaks.md
      - guides/differential-equations.md
      - guides/repeated-measurements.md
  - Formulas and data: [formulas.md, linear-formulas.md, data.md]
  - Nonlinear models: [nonlinear.md, search.md, groups.md, ode.md]
  - Linear models: [linear.md, penalised.md, selection.md]
  - Errors: [variance.md, families.md, errors-in-x.md, mixed.md, transformations.md]
  - Inference: [inference.md, prediction.md, comparison.md, means.md, diagnostics.md]
  - Output: [plots.md, saving.md]
  - With other tools: [dask.md, sklearn.md]
  - Coming from: [from-r.md, from-drc-prism-nlme.md, from-python.md]
  - Reference: reference.md
  - Architecture: architecture.md
  - Benchmarks: benchmarks.md

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 4 }

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: alphabetical
            show_bases: false
            show_root_toc_entry: false
            show_source: false
exclude_docs: |
  *.py
  __pycache__/
