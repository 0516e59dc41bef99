site_name: formulamodels
site_description: Nonlinear, linear and penalised least squares from an R-style formula

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start: index.md
  - Models:
      - Formulas and data: formulas.md
      - Nonlinear fits: nonlinear.md
      - Linear and weighted fits: linear.md
      - Penalised fits: penalised.md
      - Variance and transformations: variance.md
      - Inference: inference.md
      - Plots and notebooks: plots.md
      - Data larger than memory: dask.md
  - Coming from:
      - R: from-r.md
      - curve_fit, lmfit and statsmodels: from-python.md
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
