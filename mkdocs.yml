site_name: Gatework
site_dir: build/site
use_directory_urls: false  # so that the pages open from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: false
            members_order: source
            filters: ["!^_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Home: index.md
  - Start here:
      - installation.md
      - start-pytorch.md
      - start-file.md
  - For PyTorch users:
      - layers.md
      - adoption.md
      - cells.md
      - gpu.md
      - streaming.md
      - native.md
      - importing.md
  - For people with a file:
      - forecasting.md
      - classify.md
      - regress.md
      - tag.md
      - words.md
      - transcribe.md
      - text.md
      - translate.md
      - training.md
      - inspecting.md
      - export.md
  - Reference:
      - api.md
      - files.md
      - series.md
      - pretrained.md
      - model-file.md
      - limits.md
      - speed.md
      - memory.md
      - architecture.md
