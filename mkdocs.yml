site_name: dgl-bayes-gsl
strict: true
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {returns_multiple_items: false}
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - Tasks:
      - command.md
      - classify.md
      - regress.md
      - linked.md
      - explain.md
      - structure.md
      - labels.md
      - networks.md
      - laplace.md
      - calibration.md
      - depth.md
      - scale.md
      - saving.md
      - extending.md
  - Look up:
      - api.md
      - reference.md
      - method.md
      - benchmarks.md
      - departures.md
      - architecture.md
