"""A cut of Fashion-MNIST, made by `python -m bench.sample`. LICENSE has the terms and the credit."""
