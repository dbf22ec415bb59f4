site_name: kernelbench
theme: { name: readthedocs, highlightjs: false }
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - recipes.md
  - installing.md
  - kernels.md
  - svm.md
  - svm-dual.md
  - gp.md
  - likelihoods.md
  - mkl.md
  - time-series.md
  - tables.md
  - comparing.md
  - files.md
  - model-files.md
  - gallery.md
  - svm-lab.md
  - regression-lab.md
  - switching.md
  - benchmarks.md
  - design.md
  - api.md
