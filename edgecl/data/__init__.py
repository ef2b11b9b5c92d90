"""Images, labels, the readers for data sets, and the streams cut from them."""
