# The reference for the API and the commands. `make docs` builds it into site/.
site_name: exf-jax reference
docs_dir: docs/reference
exclude_docs: |
  *.py
  __pycache__/
strict: true
use_directory_urls: false  # So that site/index.html opens without a server.
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - docs/reference/hooks.py
nav:
  - index.md
  - api.md
  - modules.md
  - commands.md
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_named_value: false
              returns_multiple_items: false
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
