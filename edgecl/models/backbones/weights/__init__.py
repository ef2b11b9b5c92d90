"""The weights that ship with edgecl, their licence, and the script that made them."""
