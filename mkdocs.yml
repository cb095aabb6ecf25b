site_name: mapie_scce
theme:
  name: material
  font: false
  features: [content.code.copy]
extra_css: [stylesheet.css]
exclude_docs: refresh.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            inherited_members: true
            show_root_heading: true
            merge_init_into_class: true
            separate_signature: true
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
markdown_extensions:
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
  - toc: {permalink: true, toc_depth: 3}
validation:
  anchors: warn
nav:
  - Start: index.md
  - The job:
      - Work with a vendor: vendors.md
      - Confidence and triage: confidence.md
      - Choose a rule: rules.md
      - Explain: explain.md
      - Review and audit: review.md
      - Run in production: production.md
      - Save and serve: serve.md
  - Further:
      - Scale: scale.md
      - MAPIE: mapie.md
      - Generators and distances: generators.md
      - Your own confidence: extend.md
      - Tune: tune.md
      - Defer: defer.md
  - Gallery: gallery.md
  - Guarantees and pitfalls: guarantees.md
  - Theory and glossary: theory.md
  - Benchmarks: benchmarks.md
  - API: api.md
