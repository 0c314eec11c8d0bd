"""Find, read and change the files of a workspace."""
