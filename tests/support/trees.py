"""All that a folder holds, for comparing it with how it was."""

import os


def contents(root, skip=(".git",)):
    """Each file's permissions and bytes, and each link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in skip]
        for path in (root / folder / name for name in folders + files):
            name = str(path.relative_to(root))
            if path.is_symlink():
                found[name] = str(path.readlink())
            elif path.is_file():
                found[name] = path.stat().st_mode & 0o777, path.read_bytes()
    return found
