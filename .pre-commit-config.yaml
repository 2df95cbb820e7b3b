repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: python3 -m uv run ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: python3 -m uv run ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: python3 -m uv run mypy
        language: system
        files: ^pymc_bnp/
        pass_filenames: false
