"""The TypeScript client of docs/explorer.md, generated from a real server."""

import json
import re
import subprocess
from pathlib import Path

MANUAL = (Path(__file__).parents[3] / "docs" / "explorer.md").read_text()
# The compiler fails where one of these is not an error, as it would if the types were `any`.
MISTAKES = """
export async function mistakes() {
  // @ts-expect-error
  await client.POST("/similar", { body: { id: "1", k: "three" } });
  // @ts-expect-error
  next.data?.results[0].explanation?.[0].reason;
}
"""


def test_a_generated_client_compiles_and_calls_the_server(cinema, node_modules, tmp_path):
    def run(command):
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    manual = MANUAL.replace("http://127.0.0.1:8000", cinema.url)
    for theirs, ours in (('"movies", id: "1"', '"items", id: "i1"'), ('"7"', '"u7"')):
        manual = manual.replace(theirs, ours)
    (tmp_path / "node_modules").symlink_to(node_modules)
    (tmp_path / "client.mts").write_text(re.search("```ts\n(.*?)```", manual, re.S)[1] + MISTAKES)
    run("node_modules/.bin/" + re.search("^npx (.*)", manual, re.M)[1])
    run("node_modules/.bin/tsc --strict --skipLibCheck --module nodenext client.mts")
    similar, recommended = json.loads(run("node client.mjs"))
    assert similar == cinema.results(table="items", id="i1", k=3)
    body = {"user": "u7", "include": ["explanation"]}
    assert recommended == cinema.ask("POST", "/recommend", body)["results"]
