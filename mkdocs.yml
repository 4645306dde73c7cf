site_name: calm-service
site_description: Fit, calibrate and serve models that people can read
# Pages end in .html, so the built folder can be read with no server.
use_directory_urls: false
hooks: [scripts/manual/hooks.py]
watch: [README.md, CHANGELOG.md, calm_service, protos]
not_in_nav: /source/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  palette: { primary: white, accent: blue }
  features: [navigation.tabs, navigation.footer]
extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a code host makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            # The docstrings give the types, in words.
            docstring_options: { warn_missing_types: false }
            extensions: [scripts/manual/docstrings.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - concepts.md
      - installing.md
  - Tutorials:
      - tutorials/credit.md
      - tutorials/insurance.md
      - tutorials/language-model.md
  - Model:
      - fitting.md
      - reading.md
      - validation.md
      - scorecards.md
      - calibration.md
      - migrating.md
      - extending.md
  - Score:
      - scoring.md
      - offline.md
      - sql-and-onnx.md
  - Serve:
      - serving.md
      - http.md
      - inference-protocol.md
      - deploying.md
      - feedback.md
      - decisions.md
      - rollouts.md
  # The hooks add the pages that they generate after the first.
  - Reference:
      - api.md
      - protocol.md
      - file-format.md
  - Project:
      - performance.md
      - changelog.md
      - boosting.md
      - architecture.md
