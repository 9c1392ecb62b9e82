"""A motif adds a node or a few to a Builder. It may propose freely: what is unsound is undone."""
