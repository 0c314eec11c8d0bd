from latchwork.tools.apply_patch import ApplyPatch
from latchwork.tools.edits import EditFile, WriteFile
from latchwork.tools.read_file import ReadFile
from latchwork.tools.search import Search
from latchwork.workspace.files.access import Files


def patch_of(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


class FileTools:
    """One agent's file tools, called as a model calls them."""

    def __init__(self, root, **options):
        self.root = root
        self.files = Files(root, **options)

    def put(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    async def read(self, path, **more):
        return (await self._call(ReadFile, path=path, **more)).text

    async def search(self, pattern=None, hides=lambda path: False, **more):
        return (await Search(self.files, hides).run(Search.params(pattern=pattern, **more))).text

    async def write(self, path, content):
        return await self._call(WriteFile, path=path, content=content)

    async def edit(self, path, old, new, **more):
        return await self._call(EditFile, path=path, old=old, new=new, **more)

    async def patch(self, *lines):
        return await self._call(ApplyPatch, input=patch_of(*lines))

    async def preview(self, tool, **arguments):
        return await tool(self.files).preview(tool.params(**arguments))

    async def _call(self, tool, **arguments):
        return await tool(self.files).run(tool.params(**arguments))
