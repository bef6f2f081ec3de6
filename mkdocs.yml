site_name: deconfuse
site_description: Find the hidden functions in mixed data.
use_directory_urls: false

theme:
  name: readthedocs

markdown_extensions:
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorials:
      - tutorials/first-table.md
      - tutorials/raters.md
      - tutorials/trajectories.md
      - tutorials/turbine.md
  - Guides:
      - python.md
      - report.md
      - scan.md
      - analysis.md
      - families.md
      - time.md
      - classification.md
      - raters.md
      - ranking.md
      - images-and-text.md
      - networks.md
      - large-data.md
      - from-flexmix.md
  - Reference:
      - reference/estimators.md
      - reference/functions.md
      - metrics-and-theory.md
      - reference/data.md
      - command-line.md
      - files.md
      - reference/backbones.md
      - model-files.md
  - Method:
      - method.md
      - method/labels.md
      - method/experts.md
      - architecture.md
      - published-methods.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/labels.md
      - benchmarks/statistics.md
      - benchmarks/choices.md
      - benchmarks/time.md
      - benchmarks/scan.md
      - benchmarks/experts.md
      - benchmarks/large.md
      - reproduction.md
