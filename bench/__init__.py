"""The measurements behind the docs. `python -m bench --help` lists them."""
