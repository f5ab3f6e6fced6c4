# Zensical reads this file. tools/site_files.py fills docs_dir.
site_name: kcov
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # so that the site opens from a folder too

nav:
  - Home: README.md
  - Tasks:
      - docs/tables.md
      - docs/calibration.md
      - docs/changes.md
      - docs/correcting.md
      - docs/monitoring.md
      - docs/batches.md
      - docs/embeddings.md
      - docs/memory.md
      - docs/library.md
  - Reference:
      - docs/classifier.md
      - docs/regressor.md
      - docs/learners.md
      - docs/base_predictor.md
      - docs/method.md
      - docs/sources.md
      - docs/shift.md
      - docs/inputs.md
      - docs/solvers.md
      - docs/gpu.md
      - docs/sklearn.md
      - docs/saving.md
      - docs/results.md
      - docs/benchmarks.md
  - API:
      - kcov: docs/api.md
      - kcov.sklearn: docs/api_sklearn.md
      - kcov.plot: docs/api_plot.md
  - CHANGELOG.md
  - CONTRIBUTING.md

theme:
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/site_docstrings.py]
            filters: public  # a module's __all__
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_bases: false
            show_source: false
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
