"""The rehearsal methods that edgecl is compared with. docs/methods.md has a table of them."""
