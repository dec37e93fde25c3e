"""What the TypeScript client adds to its SDKs' own time on a 1 MB prompt.

python -m benchmarks.typescript
"""

from tests.client_js import node

node.build()
print(node.run("node", "benchmark.mjs"), end="")
