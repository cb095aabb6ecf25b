site_name: mapie_scce
theme:
  name: material
  font: false
  features: [content.code.copy]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            inherited_members: true
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            filters: ["!^_"]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
  - toc: {permalink: true, toc_depth: 3}
validation:
  anchors: warn
nav:
  - Start: index.md
  - Confidence and triage: confidence.md
  - Choose a rule: rules.md
  - Explain: explain.md
  - MAPIE: mapie.md
  - Generators and distances: generators.md
  - Your own confidence: extend.md
  - Tune: tune.md
  - Defer: defer.md
  - Scale and save: scale.md
  - Guarantees and pitfalls: guarantees.md
  - Benchmarks: benchmarks.md
  - API: api.md
