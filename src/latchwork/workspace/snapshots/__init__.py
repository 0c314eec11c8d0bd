"""Record the files of a workspace, compare the records, and restore them."""
